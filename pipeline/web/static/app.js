// Renders the view that the URL names. A view is an async function of its parameters and an abort signal.
import { NOTICE_ACTIONS } from "./actions.js";
import { ApiError, awaitRunningChange, getJson, isChanging, postJson } from "./api.js";
import { createButton, findByFocusKey, getById, getFocusKey, h, replaceContent } from "./dom.js";
import { getLanguage, getTranslations, setLanguage, t } from "./i18n.js";
import { renderNoticeCard, setActionHandlers, showNotices } from "./messages.js";
import renderOverview from "./overview.js";
import renderReader, { renderReaderError } from "./reader.js";
import renderReview from "./review.js";
import {
  consumeKeepMessages,
  getHistoryEntryId,
  getRoute,
  loadViewState,
  navigateTo,
  saveViewState,
  scroller,
  setRenderer,
} from "./router.js";
import renderSessions from "./sessions.js";
import renderSettings from "./settings.js";
import renderTrash from "./trash.js";

const TABS = {
  overview: renderOverview,
  sessions: renderSessions,
  review: renderReview,
  trash: renderTrash,
  settings: renderSettings,
};
const VIEWS = new Map(Object.entries({ ...TABS, session: renderReader }));
const preferences = {};
let renderController = new AbortController();
let renderedEntryId;
// The number of history entries back to a view that is not a reader, or undefined if there is none.
let listDistance;

const getViewName = () => (VIEWS.has(getRoute().view) ? getRoute().view : "overview");

function getTabName() {
  if (getViewName() !== "session") return getViewName();
  return getRoute().parameters.tier === "trash" ? "trash" : "sessions";
}

function renderFrame() {
  const theme = preferences.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  const otherTheme = theme === "dark" ? "light" : "dark";
  const createPreferenceSetter = (key, value, render) => () => {
    preferences[key] = value;
    return Promise.all([render(), postJson("preferences", preferences)]);
  };
  setLanguage(preferences.language);
  document.documentElement.dataset.theme = theme;
  document.documentElement.lang = getLanguage();
  replaceContent(
    getById("nav"),
    Object.keys(TABS).map((name) =>
      h(
        "a",
        {
          id: `tab-${name}`,
          href: `#${name}`,
          ...(name === getTabName() && { "aria-current": "page" }),
        },
        t(name),
      ),
    ),
  );
  replaceContent(
    getById("preferences"),
    createButton(
      t("otherLanguage"),
      createPreferenceSetter("language", getLanguage() === "zh" ? "en" : "zh", renderView),
      ".plain.repeats",
      { id: "language" },
    ),
    createButton(t(otherTheme), createPreferenceSetter("theme", otherTheme, renderFrame), ".plain.repeats", {
      id: "theme",
    }),
  );
  showNotices();
}

async function renderView() {
  renderController.abort();
  const { signal } = (renderController = new AbortController());
  const name = getViewName();
  const { focusKey } = loadViewState();
  listDistance = name === "session" ? loadViewState().listDistance : 0;
  renderFrame();
  const [frame, content] = await Promise.allSettled([getJson("frame"), VIEWS.get(name)(getRoute().parameters, signal)]);
  if (signal.aborted) return;
  if (content.reason && !content.reason.notice) throw content.reason;
  const isNewEntry = renderedEntryId !== getHistoryEntryId();
  renderedEntryId = getHistoryEntryId();
  replaceContent(
    getById("banner"),
    frame.value?.data.dryRun && [t("dryRunBanner"), " ", h("a", { href: "#settings" }, t("changeIt"))],
  );
  const renderError = (notice) =>
    name === "session" ? renderReaderError(notice, signal) : [h("h1", {}, t(name)), renderNoticeCard([notice])];
  replaceContent(getById("view"), content.value ?? renderError(content.reason.notice));
  getById("view").dataset.view = name;
  scroller.scrollTop = loadViewState().scroll ?? 0;
  if (isNewEntry) (findByFocusKey(getById("view"), focusKey) ?? getById("view")).focus({ preventScroll: true });
  getById("view").dispatchEvent(new Event("rendered"));
}

scroller.addEventListener(
  "scroll",
  () => renderedEntryId === getHistoryEntryId() && saveViewState({ scroll: scroller.scrollTop }),
);
getById("view").addEventListener(
  "focusin",
  ({ target, currentTarget }) =>
    renderedEntryId === getHistoryEntryId() &&
    saveViewState({ focusKey: target !== currentTarget && getFocusKey(target) }),
);
addEventListener("hashchange", () => {
  if (!history.state) saveViewState({ hasPrevious: true, listDistance: listDistance + 1 || undefined });
  document.querySelector("dialog[open]")?.close();
  if (!consumeKeepMessages()) showNotices([]);
  renderView();
});
// By the second click of a double click, another row's button or a dialog's may lie under the pointer.
addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button:not(.repeats), a")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  true,
);
addEventListener("unhandledrejection", (event) => {
  const isApiError = event.reason instanceof ApiError;
  if (event.reason.name !== "AbortError")
    showNotices([isApiError ? event.reason.notice : { text: getTranslations("pageFault"), failed: true }]);
  if (isApiError || event.reason.name === "AbortError") event.preventDefault();
});
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, select") || document.querySelector("dialog[open]")) return;
  event.preventDefault();
  if (getById("query")) return getById("query").focus();
  getById("view").addEventListener("rendered", () => getById("query")?.focus(), { once: true });
  navigateTo("sessions");
});

setActionHandlers(NOTICE_ACTIONS);
setRenderer(renderView);
const visit = await postJson("visit");
Object.assign(preferences, visit.data);
showNotices(visit.notices);
// Queried before rendering, so that a change that ends in between is not missed.
const wasChanging = await isChanging();
await Promise.all([renderView(), wasChanging && awaitRunningChange()]);
