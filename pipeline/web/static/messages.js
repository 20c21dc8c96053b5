// Renders notices, each with its action as a button. The footer resizes to fit them, so they cover no content.
import { createButton, createPagedList, getById, h, replaceContent, showDialog } from "./dom.js";
import { selectTranslation, t } from "./i18n.js";

const MAX_VISIBLE_NOTICES = 3;

let actionHandlers = {};
let currentNotices = [];

/** Registers the handler for each notice action. */
export const setActionHandlers = (handlers) => (actionHandlers = handlers);

const renderCodeSpans = (text) =>
  text.split(/`([^`]+)`/).map((fragment, index) => (index % 2 ? h("code", {}, fragment) : fragment));

function renderNotice(notice) {
  const handler = actionHandlers[notice.action];
  const cause = notice.detail && selectTranslation(notice.detail);
  const detail = cause && h("details.muted", {}, h("summary", {}, t("technicalDetail")), h("code", {}, cause));
  const runAction = () => {
    document.querySelector("dialog[open]")?.close();
    showNotices([]);
    return handler(notice);
  };
  return h(
    "li.row.notice",
    {},
    h("div.grow", {}, renderCodeSpans(selectTranslation(notice.text)), detail),
    handler && createButton(t(`do.${notice.action}`), runAction),
  );
}

/** Returns a paginated list of `notices`. */
export const renderNoticeList = (notices) => createPagedList(notices, renderNotice, 10);

/** Returns a card that lists `notices`, or false if there are none. */
export const renderNoticeCard = (notices) =>
  notices.length > 0 && h("section.card.attention", {}, renderNoticeList(notices));

/** Shows `notices` in the footer. Without an argument it renders the current ones again. */
export function showNotices(notices = currentNotices) {
  currentNotices = notices;
  const showAll = () => showDialog(t("messages"), renderNoticeList(notices));
  getById("messages").className = notices.some((notice) => notice.failed) ? "failure" : "";
  replaceContent(
    getById("messages"),
    notices.length > 0 && [
      h("ul.rows.grow", {}, notices.slice(0, MAX_VISIBLE_NOTICES).map(renderNotice)),
      notices.length > MAX_VISIBLE_NOTICES && createButton(t("showAll", notices.length), showAll),
      createButton("×", () => showNotices([]), ".plain", { "aria-label": t("close") }),
    ],
  );
}
