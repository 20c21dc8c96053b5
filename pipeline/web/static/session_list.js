// Implements the search field, the filters and the session list that the sessions and review views share.
import { getJson } from "./api.js";
import {
  PAGE_SIZE,
  createButton,
  createList,
  createPager,
  createSelect,
  formatNumber,
  getDirectoryName,
  h,
  replaceContent,
} from "./dom.js";
import { t } from "./i18n.js";
import { renderNoticeCard } from "./messages.js";
import { replaceRoute, scroller } from "./router.js";
import { renderFamilyRow } from "./session_rows.js";

const DEBOUNCE_MS = 200;
const SORTS = ["recent", "oldest", "size", "title", "project"];
// An empty result has its own advice and buttons.
const EMPTY_RESULT_CODES = /^search-(try-|nothing-cold)/;
const FILTERS = { project: "", since: "", until: "", starred: "", reason: "" };

/** Returns a searchable list for the view `name`. `view` supplies the API `path` and the render and event hooks. */
export function createSessionList(name, parameters, signal, view) {
  const state = { q: "", deep: "", sort: "", offset: "", ...FILTERS, ...parameters };
  const [controls, results] = [h("div.bar.filters"), h("div.stack", { id: "results" })];
  let searchController = new AbortController();
  let projects = [];
  let debounceTimer;

  function renderEmptyResult(page) {
    const isFiltered = Object.keys(FILTERS).some((key) => state[key]);
    const createWidenButton = (label, changes) => createButton(t(label), () => updateState(changes));
    if (!state.q.trim() && !isFiltered) return h("div.empty", {}, view.renderEmpty());
    const hasRelated = page.total > 0;
    return h(
      hasRelated ? "div.empty.brief" : "div.empty",
      {},
      h("p", {}, hasRelated ? t("noExactMatch") : [t("noMatch"), " ", state.q.trim() && t("tryFewer")]),
      h(
        "div.bar",
        {},
        state.q.trim() && !state.deep && createWidenButton("tryDeep", { deep: "1" }),
        isFiltered && createWidenButton("clearFilters", FILTERS),
        view.renderWidenButton?.(createWidenButton),
      ),
    );
  }

  async function loadRows() {
    searchController.abort();
    searchController = new AbortController();
    const requestSignal = AbortSignal.any([signal, searchController.signal]);
    const { data: page, notices } = await getJson(view.path, { ...state, limit: PAGE_SIZE }, requestSignal).catch(
      (error) => {
        if (!error.notice) throw error;
        return { notices: [error.notice] };
      },
    );
    if (!page) return replaceContent(results, renderNoticeCard(notices));
    const offset = Number(state.offset) || 0;
    if (offset > 0 && offset >= page.total)
      return updateState({ offset: Math.max(0, Math.ceil(page.total / PAGE_SIZE) - 1) * PAGE_SIZE });
    const query = state.q.trim();
    view.onLoad?.(page);
    replaceContent(
      results,
      renderNoticeCard(notices.filter(({ code }) => !EMPTY_RESULT_CODES.test(code))),
      view.renderHints?.(page),
      page.count === 0 && renderEmptyResult(page),
      page.total > 0 && createList(page.rows.map((row) => renderFamilyRow(row, query, view))),
      createPager(offset, page.total, goToOffset),
    );
  }

  async function goToOffset(offset) {
    await updateState({ offset });
    scroller.scrollTop += Math.min(
      0,
      results.parentElement.getBoundingClientRect().top - scroller.getBoundingClientRect().top,
    );
  }

  function updateState(changes) {
    clearTimeout(debounceTimer);
    Object.assign(state, { offset: "", q: queryInput.value }, changes);
    state.offset ||= "";
    replaceRoute(name, state);
    view.onChange?.(changes);
    renderControls();
    return loadRows();
  }

  /** Debounces the search. A deep search is slow and waits for Enter. During IME composition the field holds pinyin. */
  function handleInput({ isComposing }) {
    clearTimeout(debounceTimer);
    if (!isComposing && !(state.deep && queryInput.value))
      debounceTimer = setTimeout(() => signal.aborted || updateState({}), DEBOUNCE_MS);
  }

  const queryInput = h("input", {
    id: "query",
    type: "search",
    value: state.q,
    placeholder: t("searchHint"),
    "aria-label": t("searchHint"),
    autocomplete: "off",
    oninput: handleInput,
    oncompositionend: handleInput,
    onkeydown: ({ key, isComposing }) => key === "Enter" && !isComposing && updateState({}),
  });

  function renderControls() {
    // Replacing a date field while it has focus would reset the caret.
    if (controls.contains(document.activeElement) && document.activeElement.type === "date") return;
    const createFilterSelect = (key, options) =>
      createSelect(t(key), options, state[key], (value) => updateState({ [key]: value }), { id: key });
    const createFilterInput = (key, properties) =>
      h("input", {
        id: key,
        onchange: ({ target }) =>
          updateState({ [key]: target.type === "date" ? target.value : target.checked ? "1" : "" }),
        ...properties,
      });
    const createDateFilter = (key) =>
      h("label.inline", {}, t(key), createFilterInput(key, { type: "date", value: state[key] }));
    const createCheckboxFilter = (key) =>
      h(
        "label.inline",
        {},
        createFilterInput(key, { type: "checkbox", checked: Boolean(state[key]) }),
        t(`only.${key}`),
      );
    const projectsWithPath = projects.filter(({ cwd }) => cwd);
    const projectsByName = Object.groupBy(projectsWithPath, ({ cwd }) => getDirectoryName(cwd));
    const projectOptions = projectsWithPath.map(({ cwd, sessions }) => [
      cwd,
      `${projectsByName[getDirectoryName(cwd)].length > 1 ? cwd : getDirectoryName(cwd)} (${formatNumber(sessions)})`,
    ]);
    if (state.project && !projectsWithPath.some(({ cwd }) => cwd === state.project))
      projectOptions.push([state.project, state.project]);
    replaceContent(
      controls,
      createFilterSelect("project", [["", t("allProjects")], ...projectOptions]),
      createFilterSelect("sort", [
        ["", t(state.q.trim() ? "sort.relevance" : "sort.recent")],
        ...SORTS.slice(state.q.trim() || state.sort === "recent" ? 0 : 1).map((sort) => [sort, t(`sort.${sort}`)]),
      ]),
      createDateFilter("since"),
      createDateFilter("until"),
      createCheckboxFilter("starred"),
      createCheckboxFilter("deep"),
      state.deep && h("span.muted", {}, t("pressEnter")),
    );
  }

  function setProjects(newProjects) {
    projects = newProjects;
    renderControls();
  }

  renderControls();
  return { state, loadRows, updateState, setProjects, results, search: h("div.stack", {}, queryInput, controls) };
}
