// Renders the searchable list of all sessions, with bulk restore and delete.
import { deleteSessions, restoreSessions } from "./actions.js";
import { getJson } from "./api.js";
import { createButton, createCard, createTabs, createTag, getById, getTitle, h, replaceContent } from "./dom.js";
import { t } from "./i18n.js";
import { createSessionList } from "./session_list.js";
import { isRelated } from "./session_rows.js";

/** Returns the sessions that the checkbox of `row` selects. Related subagents count only if none is a hit. */
function listTargets({ session, subagents }) {
  if (session) return [session];
  return subagents.every(isRelated) ? subagents : subagents.filter((subagent) => !isRelated(subagent));
}

/** Returns the number of sessions that an action on `row` affects. A session takes its descendants along. */
const countTargets = (row) => (row.session ? row.count : listTargets(row).length);

/** Fetches the first page and the projects, and returns the view's elements. */
export default async function renderSessions(parameters, signal) {
  const [tierTabs, toolbar] = [h("div"), h("div.bar.selection")];
  // Only visible rows can be selected, so that no hidden session is deleted.
  const selected = new Set();
  let [visibleRows, total] = [[], 0];

  const getCheckboxId = (row) => `select-${visibleRows.indexOf(row)}`;

  const refreshList = () => {
    selected.clear();
    return Promise.all([sessionList.loadRows(), loadProjects()]);
  };

  function setSelected(rows, checked) {
    for (const row of rows) {
      selected[checked ? "add" : "delete"](row);
      getById(getCheckboxId(row)).checked = checked;
    }
    renderToolbar();
  }

  function renderToolbar() {
    const selectedRows = visibleRows.filter((row) => selected.has(row));
    const targets = selectedRows.flatMap(listTargets);
    const selectedCount = selectedRows.reduce((sum, row) => sum + countTargets(row), 0);
    // A related session lacks some of the terms, so only its own checkbox selects it.
    const hitRows = visibleRows.filter((row) => !listTargets(row).some(isRelated));
    const isAllSelected = hitRows.length > 0 && hitRows.every((row) => selected.has(row));
    const coldSessions = targets.filter(({ tier }) => tier === "cold");
    toolbar.hidden = visibleRows.length === 0;
    replaceContent(
      toolbar,
      h("input", {
        id: "all",
        type: "checkbox",
        checked: isAllSelected,
        indeterminate: !isAllSelected && targets.length > 0,
        "aria-label": t("selectAll"),
        disabled: hitRows.length === 0,
        onchange: () => setSelected(isAllSelected ? visibleRows : hitRows, !isAllSelected),
      }),
      h(
        "span.muted.grow",
        { id: "total" },
        targets.length ? t("selected", selectedCount) : total > 0 ? t("sessionCount", total) : t("onlyRelated"),
      ),
      coldSessions.length > 0 && createButton(t("restoreSelected"), () => restoreSessions(coldSessions, refreshList)),
      targets.length > 0 && createButton(t("deleteSelected"), () => deleteSessions(targets, refreshList), ".danger"),
    );
  }

  const renderTierTabs = () =>
    replaceContent(
      tierTabs,
      createTabs(
        [
          ["", t("tier.all")],
          ["cold", t("tier.cold")],
          ["live", t("tier.live")],
        ],
        sessionList.state.tier,
        (tier) => sessionList.updateState({ tier }),
      ),
    );

  const sessionList = createSessionList("sessions", { tier: "", ...parameters }, signal, {
    path: "search",
    renderPrefix: (row) =>
      h("input", {
        id: getCheckboxId(row),
        type: "checkbox",
        "aria-label": row.session
          ? t("select", getTitle(row.session))
          : t("selectChildren", getTitle(row.unlistedRoot)),
        onchange: ({ target }) => setSelected([row], target.checked),
      }),
    renderTags: ({ tier }) => !sessionList.state.tier && tier === "live" && createTag(t("tier.live"), ".live"),
    renderSuffix: (session) =>
      session.tier === "cold" && createButton(t("restore"), () => restoreSessions([session], refreshList)),
    renderEmpty: () => [
      t(`empty.${sessionList.state.tier || "all"}`),
      sessionList.state.tier === "cold" && h("a", { href: "#review" }, t("seeWhatWouldFreeze")),
    ],
    renderWidenButton: (createWidenButton) => sessionList.state.tier && createWidenButton("tryBothTiers", { tier: "" }),
    onChange: renderTierTabs,
    onLoad(page) {
      [visibleRows, total] = [page.rows, page.count];
      selected.clear();
      renderToolbar();
    },
  });
  const loadProjects = () => getJson("projects", {}, signal).then(({ data }) => sessionList.setProjects(data));
  renderTierTabs();
  toolbar.hidden = true;
  await refreshList();
  return [
    h("div.bar", {}, h("h1.grow", {}, t("sessions")), tierTabs),
    createCard(null, sessionList.search),
    h("section.card.stack.selectable", {}, toolbar, sessionList.results),
  ];
}
