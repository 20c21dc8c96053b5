// Builds DOM elements and formats values. Strings become text nodes, so session text is never parsed as markup.
import { getLanguage, t } from "./i18n.js";

export const PAGE_SIZE = 25;

/** Returns the element with `id`, or null. */
export const getById = (id) => document.getElementById(id);

const flattenChildren = (children) => children.flat(Infinity).filter(Boolean);

/** Creates an element from a "tag.class" selector. `on*` properties become listeners, and hyphenated ones attributes. */
export function h(selector, properties = {}, ...children) {
  const [tagName, ...classes] = selector.split(".");
  const element = document.createElement(tagName);
  element.classList.add(...classes);
  element.append(...flattenChildren(children));
  for (const [name, value] of Object.entries(properties)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.includes("-")) element.setAttribute(name, value);
    else element[name] = value;
  }
  return element;
}

const FOCUSABLE_SELECTOR = ":is(a[href], button, input, select, summary):not(:disabled)";

const listFocusableElements = (container) =>
  [...container.querySelectorAll(FOCUSABLE_SELECTOR)].filter((element) => element.checkVisibility());

/** Returns a string that identifies a control across renderings: its name, and the `data-key` of its row. */
export const getFocusKey = (element) =>
  [
    element.tagName,
    element.id || element.ariaLabel || element.textContent,
    element.closest("[data-key]")?.dataset.key,
  ].join("\n");

/** Returns the visible control in `container` whose focus key is `key`, or undefined. */
export const findByFocusKey = (container, key) =>
  listFocusableElements(container).find((element) => getFocusKey(element) === key);

/** Returns a function that finds the control to focus in `container` once `focused` has been replaced. */
function createFocusLocator(container, focused) {
  const listRows = () => [...container.querySelectorAll("[data-key]")];
  const [key, rowIndex] = [getFocusKey(focused), listRows().indexOf(focused.closest("[data-key]"))];
  const pageInput = focused.closest(".pager")?.querySelector("input");
  const pageInputKey = pageInput && getFocusKey(pageInput);
  return () => {
    // The title, not the same button, of the row that moved up: a repeated key press must not act on another session.
    const row = listRows().slice(0, rowIndex + 1).at(-1);
    return (
      findByFocusKey(container, key) ??
      findByFocusKey(container, pageInputKey) ??
      row?.querySelector("a.title") ??
      listFocusableElements(container)[0] ??
      getById("view")
    );
  };
}

/** Replaces the children of `element`. Keyboard focus inside it moves to the same control, or else to a nearby one. */
export function replaceContent(element, ...children) {
  const focused = document.activeElement;
  const locateFocus = focused !== element && element.contains(focused) && createFocusLocator(element, focused);
  element.replaceChildren(...flattenChildren(children));
  if (locateFocus) locateFocus().focus({ preventScroll: true });
}

/** Returns a button that ignores clicks until `onClick` has settled. */
export function createButton(label, onClick, classSuffix = "", properties = {}) {
  const element = h(`button${classSuffix}`, { type: "button", ...properties }, label);
  element.onclick = async () => {
    if (element.ariaBusy) return;
    element.ariaBusy = "true";
    try {
      await onClick();
    } finally {
      element.ariaBusy = null;
    }
  };
  return element;
}

/** Returns a select element for `options`, which are [value, label] pairs. */
export const createSelect = (label, options, value, onSelect, properties = {}) =>
  h(
    "select",
    { "aria-label": label, value, onchange: ({ target }) => onSelect(target.value), ...properties },
    options.map(([value, text]) => h("option", { value }, text)),
  );

/** Returns a row of toggle buttons for [value, label] pairs, with `value` pressed. */
export const createTabs = (options, value, onSelect) =>
  h(
    "div.tabs",
    {},
    options.map(([optionValue, label]) =>
      createButton(label, () => onSelect(optionValue), "", {
        id: `show-${optionValue}`,
        "aria-pressed": optionValue === value,
      }),
    ),
  );

/** Formats a number for the page's language. */
export const formatNumber = (amount) => amount.toLocaleString(getLanguage());

/** Formats a timestamp as a date, or returns "" if there is none. */
export const formatDate = (time) =>
  time ? new Date(time).toLocaleDateString(getLanguage(), { dateStyle: "medium" }) : "";

/** Formats a timestamp as a date and time, or returns "" if there is none. */
export const formatDateTime = (time) =>
  time ? new Date(time).toLocaleString(getLanguage(), { dateStyle: "medium", timeStyle: "short" }) : "";

/** Formats a byte count in units of 1024. */
export function formatSize(bytes) {
  const power = Math.min(4, Math.floor(Math.log2(bytes || 1) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)}\u00a0${["B", "KB", "MB", "GB", "TB"][power]}`;
}

/** Returns the session's title, or the label for an untitled session. */
export const getTitle = (session) => session.title || t("untitled");

/** Returns the last component of a POSIX or Windows path, or the label for no project. */
export const getDirectoryName = (cwd) => cwd?.split(/[/\\]/).findLast(Boolean) ?? (cwd || t("noProject"));

/** Returns a badge with `text`. */
export const createTag = (text, classSuffix = "") => h(`span.tag${classSuffix}`, {}, text);

/** Returns the badge of a subagent or a side conversation, or a falsy value for a session without a parent. */
export const createRelationTag = ({ parent, side }) => parent && createTag(t(side ? "sideConversation" : "subagent"));

/** Returns a muted line that joins the non-empty `parts` with dots. */
export const createCaption = (...parts) =>
  h(
    "div.muted",
    {},
    flattenChildren(parts).map((part, index) => [index > 0 && " · ", part]),
  );

/** Returns a list of row elements. */
export const createList = (items) => h("ul.rows", {}, items);

/** Returns a section with an optional heading. */
export const createCard = (title, ...content) => h("section.card.stack", {}, title && h("h2", {}, title), content);

/** Returns page controls that call `onNavigate` with the new offset, or false if there is only one page. */
export function createPager(offset, total, onNavigate, pageSize = PAGE_SIZE) {
  const [page, pageCount] = [Math.floor(offset / pageSize) + 1, Math.ceil(total / pageSize)];
  const goToPage = (targetPage) =>
    onNavigate((Math.min(Math.max(Math.trunc(targetPage) || 1, 1), pageCount) - 1) * pageSize);
  const createArrow = (name, targetPage) =>
    createButton(t(name), () => goToPage(targetPage), ".repeats", { disabled: targetPage < 1 || targetPage > pageCount });
  const field = h("input", {
    type: "number",
    min: 1,
    max: pageCount,
    value: page,
    "aria-label": t("page"),
    onchange: () => goToPage(field.value),
  });
  return (
    pageCount > 1 &&
    h(
      "div.bar.pager",
      {},
      createArrow("previous", page - 1),
      field,
      h("span.muted", {}, `/ ${formatNumber(pageCount)}`),
      createArrow("next", page + 1),
    )
  );
}

/** Returns a list that paginates `items` in the browser from `offset` on. `onNavigate` gets each new offset. */
export function createPagedList(items, renderItem, pageSize = PAGE_SIZE, { offset = 0, onNavigate } = {}) {
  const container = h("div.stack");
  const showPage = (pageOffset) =>
    replaceContent(
      container,
      createList(items.slice(pageOffset, pageOffset + pageSize).map(renderItem)),
      createPager(pageOffset, items.length, goToOffset, pageSize),
    );
  const goToOffset = (pageOffset) => {
    showPage(pageOffset);
    onNavigate?.(pageOffset);
  };
  showPage(offset < items.length ? offset : 0);
  return container;
}

/** Shows a modal dialog and resolves to whether the user confirmed. Without `label` it has only a close button. */
export function showDialog(question, content, label, classSuffix = ".primary") {
  if (document.querySelector("dialog[open]")) return false;
  const container = h(
    "dialog",
    { "aria-label": question },
    h(
      "div.stack",
      {},
      h("h2", {}, question),
      h("div.stack.content", {}, content),
      h(
        "div.bar.end",
        {},
        createButton(t(label ? "cancel" : "close"), () => container.close(), "", { autofocus: true }),
        label && createButton(label, () => container.close("yes"), classSuffix),
      ),
    ),
  );
  document.body.append(container);
  container.showModal();
  return new Promise((resolve) => {
    container.onclose = () => {
      container.remove();
      resolve(container.returnValue === "yes");
    };
  });
}
