// Renders one session, loading a window of messages at a time around the requested position.
import { deleteSessions, destroyTrashItems, restoreFromTrash, restoreSessions } from "./actions.js";
import { getJson } from "./api.js";
import { renderConversation } from "./conversation.js";
import { createButton, createCaption, createTag, formatDateTime, getById, getTitle, h, replaceContent } from "./dom.js";
import { t } from "./i18n.js";
import { renderNoticeCard } from "./messages.js";
import { createOutline } from "./outline.js";
import {
  buildLink,
  loadViewState,
  replaceRoute,
  rerenderView,
  returnToList,
  returnToPrevious,
  saveViewState,
  scroller,
} from "./router.js";
import { createStarButton, getClickedSnippet } from "./session_rows.js";

const [CONTEXT_MESSAGE_COUNT, WINDOW_MESSAGE_COUNT] = [15, 120];

const createBackButton = () =>
  createButton("←", returnToPrevious, ".plain", { "aria-label": t("back"), title: t("back") });

/** Closes the reader on Escape, unless the key press belongs to a dialog, an input method or a non-empty field. */
function closeOnEscape(signal) {
  const handleKeyDown = ({ key, target, repeat, isComposing, defaultPrevented }) => {
    const isConsumed = isComposing || defaultPrevented || (target.matches("input") && target.value);
    if (key === "Escape" && !repeat && !isConsumed && !document.querySelector("dialog[open]")) returnToPrevious();
  };
  addEventListener("keydown", handleKeyDown, { signal });
}

/** Returns the view's elements for a session that cannot be opened. */
export function renderReaderError(notice, signal) {
  closeOnEscape(signal);
  return [
    h("div.reader-head", {}, h("div.bar", {}, createBackButton(), h("h1.grow", {}, t("session")))),
    renderNoticeCard([notice]),
  ];
}

/** Fetches the window around `at`, or around the saved reading position, and returns the view's elements. */
export default async function renderReader({ id, tier = "", q = "", at = "" }, signal) {
  const [header, counter, list, noticeArea] = [
    h("div.bar"),
    h("span.muted", { id: "matches" }),
    h("div.conversation"),
    h("div.stack"),
  ];
  const fetchWindow = (position, before, after, snippet = "") =>
    getJson("session", { id, tier, q, at: position, before, after, snippet }, signal);
  const getMessageElement = (position) => list.querySelector(`[data-position="${position}"]`);
  let heading, matches, matchingField, openingPosition, firstPosition, lastPosition;
  // The position of the message with the current match, and the index of the match in it.
  let current = { position: -1, mark: 0 };

  async function openWindow(position, snippet) {
    const { data, notices } = await fetchWindow(
      position,
      position === "end" ? WINDOW_MESSAGE_COUNT : CONTEXT_MESSAGE_COUNT,
      WINDOW_MESSAGE_COUNT,
      snippet,
    );
    ({ heading, matches, matchingField, openingPosition } = data);
    [firstPosition, lastPosition] = [data.messages[0]?.position, data.messages.at(-1)?.position];
    [earlier.hidden, later.hidden] = [!data.hasEarlier, !data.hasLater];
    replaceContent(list, data.messages.length ? renderConversation(data.messages) : h("p.empty", {}, t("nothingSaid")));
    replaceContent(noticeArea, renderNoticeCard(notices));
    renderHeader();
    renderCounter();
  }

  async function extendWindow(backwards) {
    const [anchor, firstElement] = [getMessageElement(firstPosition), list.firstChild];
    const { data } = await (backwards
      ? fetchWindow(firstPosition, WINDOW_MESSAGE_COUNT, 0)
      : fetchWindow(lastPosition + 1, 0, WINDOW_MESSAGE_COUNT));
    // Another window was opened during the request.
    if (firstElement !== list.firstChild) return;
    const top = anchor.getBoundingClientRect().top;
    list[backwards ? "prepend" : "append"](...renderConversation(data.messages));
    if (backwards) [firstPosition, earlier.hidden] = [data.messages[0]?.position ?? firstPosition, !data.hasEarlier];
    else [lastPosition, later.hidden] = [data.messages.at(-1)?.position ?? lastPosition, !data.hasLater];
    scroller.scrollTop += anchor.getBoundingClientRect().top - top;
  }

  const getMarks = (position) =>
    [...(getMessageElement(position)?.querySelectorAll("mark:not(.continued)") ?? [])].filter(
      (mark) => mark.closest("[data-position]").dataset.position === String(position),
    );

  /** Makes `position` the current one, and resolves to its element, or to null if a later call replaced it. */
  async function loadMessage(position) {
    current = { position, mark: 0 };
    if (!getMessageElement(position)) await openWindow(position);
    return current.position === position ? getMessageElement(position) : null;
  }

  function revealElement(element, block) {
    list.querySelector(".current")?.classList.remove("current");
    element.classList.add("current");
    element.closest("details")?.setAttribute("open", "");
    element.scrollIntoView({ block });
    renderCounter();
  }

  /** Scrolls to the match with index `mark` in a message: -1 is its last, and null the one that the server selected. */
  async function showMatch(position, mark = null) {
    if (!(await loadMessage(position))) return;
    const marks = getMarks(position);
    const openingIndex = marks.findIndex((element) => element.matches(".opening"));
    current.mark = mark < 0 ? marks.length - 1 : (mark ?? Math.max(openingIndex, 0));
    revealElement(marks[current.mark] ?? getMessageElement(position), marks.length ? "center" : "start");
  }

  function moveToMatch(direction) {
    if (getMarks(current.position)[current.mark + direction])
      return showMatch(current.position, current.mark + direction);
    const next =
      direction > 0
        ? (matches.find((matchPosition) => matchPosition > current.position) ?? matches[0])
        : (matches.findLast((matchPosition) => matchPosition < current.position) ?? matches.at(-1));
    return next === undefined || showMatch(next, Math.min(direction, 0));
  }

  function renderCounter() {
    const [index, marks] = [matches.indexOf(current.position), getMarks(current.position).length];
    const formatCount = () => (index < 0 ? t("matchCount", matches.length) : t("matchOf", index + 1, matches.length));
    const formatAbsence = () => t(matchingField ? `matchesOnly.${matchingField}` : "noMatchHere");
    replaceContent(
      counter,
      q && (matches.length ? formatCount() : formatAbsence()),
      index >= 0 && marks > 1 && ` (${current.mark + 1}/${marks})`,
    );
    for (const arrow of arrows) arrow.disabled = matches.length === 0;
  }

  async function findMatch(direction) {
    if (queryInput.value.trim() === q) return moveToMatch(direction);
    q = queryInput.value.trim();
    replaceRoute("session", { id, tier, q });
    const startPosition = loadViewState().readingPosition?.position ?? 0;
    await openWindow(startPosition);
    await showMatch(openingPosition);
  }

  async function showMessage(position) {
    const element = await loadMessage(position);
    if (!element) return;
    revealElement(element, "start");
    element.tabIndex = -1;
    element.focus({ preventScroll: true });
  }

  const hasOutcome = (report, outcome) =>
    report?.sessions.some((result) => result.id === heading.id && result.outcome === outcome);

  function renderTrashActions() {
    const handleRestore = (report) => {
      if (!hasOutcome(report, "restored")) return;
      replaceRoute("session", { id: heading.id, q });
      return rerenderView();
    };
    return [
      createTag(t("tier.trash")),
      createButton(t("destroy"), () => destroyTrashItems([id], () => returnToList(true)), ".danger"),
      createButton(t("restore"), () => restoreFromTrash({ name: id }, handleRestore), ".primary"),
    ];
  }

  function renderActions() {
    const handleRestore = (report) => {
      if (!hasOutcome(report, "restored")) return;
      heading.tier = tier = "live";
      replaceRoute("session", { id, tier, q });
      renderHeader();
    };
    const handleDelete = (report) => hasOutcome(report, "deleted") && returnToList(true);
    return [
      createButton(t("delete"), () => deleteSessions([heading], handleDelete), ".danger"),
      heading.tier === "cold"
        ? createButton(t("restore"), () => restoreSessions([heading], handleRestore), ".primary")
        : createTag(t("tier.live"), ".live"),
    ];
  }

  function renderHeader() {
    const isTrashed = heading.tier === "trash";
    replaceContent(
      header,
      createBackButton(),
      !isTrashed && createStarButton(heading),
      h("h1.grow", { title: getTitle(heading) }, getTitle(heading)),
      isTrashed ? renderTrashActions() : renderActions(),
    );
  }

  function saveReadingPosition() {
    const edge = header.parentElement?.getBoundingClientRect().bottom;
    const top = [...list.children].find((element) => element.getBoundingClientRect().bottom > edge);
    if (top?.dataset.position)
      saveViewState({
        readingPosition: { position: Number(top.dataset.position), top: top.getBoundingClientRect().top },
      });
  }

  const createJumpHandler = (position) => async () => {
    await openWindow(position);
    scroller.scrollTop = position === "end" ? scroller.scrollHeight : 0;
  };
  const earlier = h(
    "div.bar.pager",
    {},
    createButton(t("showEarlier"), () => extendWindow(true)),
    createButton(t("toStart"), createJumpHandler(0), ".plain"),
  );
  const later = h(
    "div.bar.pager",
    {},
    createButton(t("showMore"), () => extendWindow(false)),
    createButton(t("toEnd"), createJumpHandler("end"), ".plain"),
  );
  const queryInput = h("input.grow", {
    id: "query",
    type: "search",
    value: q,
    placeholder: t("findHere"),
    "aria-label": t("findHere"),
    autocomplete: "off",
    onkeydown: ({ key, shiftKey, isComposing }) => key === "Enter" && !isComposing && findMatch(shiftKey ? -1 : 1),
  });
  const arrows = [
    ["↑", "previousMatch", -1],
    ["↓", "nextMatch", 1],
  ].map(([symbol, label, direction]) =>
    createButton(symbol, () => findMatch(direction), ".repeats", { "aria-label": t(label), title: t(label) }),
  );

  const { readingPosition } = loadViewState();
  // A link without a clicked snippet, as in a new tab, still names the message of the hit.
  const snippet = readingPosition || at === "" ? "" : (getClickedSnippet(id, at) ?? q);
  // The session may have been frozen, restored or deleted since the link was made.
  const errors = [];
  for (tier of new Set([tier, "", "trash"])) {
    try {
      await openWindow(readingPosition?.position ?? (Number(at) || 0), snippet);
      break;
    } catch (error) {
      errors.push(error);
      if (error.notice?.code !== "no-such-session") throw error;
    }
  }
  if (!heading) throw errors[0];
  const fetchOutline = (position) => getJson("outline", { id, tier, at: position }, signal);
  const outline = createOutline(fetchOutline, showMessage);
  closeOnEscape(signal);
  getById("view").addEventListener(
    "rendered",
    async () => {
      scroller.addEventListener("scroll", saveReadingPosition, { signal });
      if (readingPosition) {
        current.position = matches.findLast((matchPosition) => matchPosition <= readingPosition.position) ?? matches[0];
        scroller.scrollTop +=
          (getMessageElement(readingPosition.position)?.getBoundingClientRect().top ?? readingPosition.top) -
          readingPosition.top;
        renderCounter();
      } else if (matches.length || openingPosition) await showMatch(openingPosition);
    },
    { once: true, signal },
  );
  return [
    h("div.reader-head", {}, header, h("div.bar", {}, outline.button, queryInput, counter, arrows), outline.panel),
    createCaption(
      formatDateTime(heading.createdAt),
      heading.cwd,
      heading.id,
      heading.parent && h("a", { href: buildLink("session", { id: heading.parent }) }, t("openParent")),
    ),
    noticeArea,
    earlier,
    list,
    later,
  ];
}
