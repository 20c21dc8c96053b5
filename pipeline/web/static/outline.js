// Renders a session's outline as the reader's table of contents. It is fetched when it is first opened.
import { createButton, createTabs, createTag, formatNumber, h, replaceContent } from "./dom.js";
import { t } from "./i18n.js";

const KINDS = ["prompt", "file", "command"];
const SYMBOLS = { file: "✎", command: "$" };

/** Returns the toggle `button` and the `panel`. `fetchOutline` and `onSelect` both take a message position. */
export function createOutline(fetchOutline, onSelect) {
  const [tabBar, list] = [h("div"), h("ol")];
  const entries = [];
  let [selectedKind, nextPosition] = ["", 0];

  function setOpen(isOpen) {
    panel.hidden = !isOpen;
    button.ariaExpanded = isOpen;
  }

  function renderEntry({ position, kind, text, count, failed, withdrawn }) {
    const selectEntry = () => {
      setOpen(false);
      return onSelect(position);
    };
    const label = [
      SYMBOLS[kind] && h("span.symbol", { title: t(`outline.${kind}`), ariaHidden: true }, SYMBOLS[kind]),
      h("span.grow", {}, text || "…"),
      count > 1 && createTag(`×${formatNumber(count)}`),
      failed && createTag(t("toolFailed"), ".failed"),
      withdrawn && createTag(t("withdrawn")),
    ];
    return h("li", {}, createButton(label, selectEntry, `.${kind}`, { title: text }));
  }

  function renderEntries(kind) {
    selectedKind = kind;
    const listEntries = (name) => entries.filter((entry) => !name || entry.kind === name);
    const kinds = KINDS.filter((name) => listEntries(name).length > 0);
    const tabs = ["", ...kinds].map((name) => [name, t(`outline.${name || "all"}`)]);
    tabBar.hidden = kinds.length < 2;
    replaceContent(tabBar, createTabs(tabs, kind, renderEntries));
    replaceContent(
      list,
      entries.length ? listEntries(kind).map(renderEntry) : h("li.muted", {}, t("outlineEmpty")),
      nextPosition !== null && h("li", {}, createButton(t("showMore"), loadEntries, ".link")),
    );
  }

  async function loadEntries() {
    const { data } = await fetchOutline(nextPosition);
    entries.push(...data.entries);
    nextPosition = data.nextPosition;
    renderEntries(selectedKind);
  }

  async function togglePanel() {
    if (nextPosition === 0) await loadEntries();
    setOpen(panel.hidden);
    if (!panel.hidden) list.querySelector("button")?.focus();
  }

  function closeOnEscape(event) {
    if (event.key !== "Escape" || panel.hidden) return;
    event.preventDefault();
    setOpen(false);
    button.focus();
  }

  const button = createButton(t("outline"), togglePanel, ".repeats", { ariaExpanded: false, onkeydown: closeOnEscape });
  const panel = h("section.outline", { hidden: true, ariaLabel: t("outline"), onkeydown: closeOnEscape }, tabBar, list);
  return { button, panel };
}
