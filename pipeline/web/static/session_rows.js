// Renders the rows of a session list. A family is one row, with its subagents in a disclosure.
import { postJson } from "./api.js";
import {
  PAGE_SIZE,
  createButton,
  createCaption,
  createPagedList,
  createRelationTag,
  formatDate,
  formatSize,
  getDirectoryName,
  getTitle,
  h,
} from "./dom.js";
import { t } from "./i18n.js";
import { buildLink, loadViewState, saveViewState } from "./router.js";

const MATCH_PAGE_SIZE = 5;
// A further position has one line, which must reach its highlight on a phone too.
const ONE_LINE_LEAD_LENGTH = 8;
const HEADING_ROLES = ["title", "cwd"];

// Kept out of the URL, because the browser's history would store the session's text.
let clickedPassage = {};

/** Returns the snippet of the link that was clicked last, if it leads to message `at` of session `id`. */
export const getClickedSnippet = (id, at) =>
  clickedPassage.id === id && String(clickedPassage.message) === at ? clickedPassage.snippet : undefined;

/** Returns whether a search lists `session` although it lacks some of the terms. */
export const isRelated = (session) => session.isHit === false;

/** Returns a button that toggles the session's star and then awaits `onToggle`. */
export function createStarButton(session, onToggle = () => {}) {
  const renderStar = () => {
    star.textContent = session.starred ? "★" : "☆";
    star.ariaPressed = session.starred;
  };
  const star = createButton(
    "",
    async () => {
      await postJson("star", { ids: [session.id], starred: !session.starred });
      session.starred = !session.starred;
      renderStar();
      await onToggle();
    },
    ".star",
    { "aria-label": t("star", getTitle(session)) },
  );
  star.dataset.session = session.id;
  star.addEventListener("unstarred", () => {
    session.starred = false;
    renderStar();
  });
  renderStar();
  return star;
}

/** Renders a snippet, with at most `maxLeadLength` characters before its first highlight. */
function renderSnippet({ snippet, role, highlights }, maxLeadLength = Infinity) {
  // Highlight offsets count code points, whereas JavaScript strings index UTF-16 units.
  const characters = Array.from(snippet);
  const start = Math.max((highlights[0]?.[0] ?? 0) - maxLeadLength, 0);
  const boundaries = [start, ...highlights.flat(), characters.length];
  const fragments = boundaries.slice(1).map((end, index) => {
    const text = characters.slice(boundaries[index], end).join("");
    return index % 2 ? h("mark", {}, text) : text;
  });
  return [role && h("span.muted", {}, t("saidBy", t(`role.${role}`))), start > 0 && "…", fragments];
}

/** Returns the properties of a link that opens the session at `position`, which is a hit or one of its positions. */
function buildReaderLink({ id, tier }, query, { snippet, role, message }) {
  const isInMessage = Boolean(snippet) && !HEADING_ROLES.includes(role);
  return {
    href: buildLink("session", { id, tier, q: query, at: isInMessage && message }),
    onclick: () => (clickedPassage = isInMessage ? { id, message, snippet } : {}),
  };
}

/** Returns a disclosure that lists `sessions`. Its state and page are stored under `key` in the history entry. */
function renderDisclosure(key, label, sessions, renderSession, { isOpen = false, pageSize = PAGE_SIZE }) {
  const { open = isOpen, offset } = loadViewState()[key] ?? {};
  const saveState = (changes) => saveViewState({ [key]: { ...loadViewState()[key], ...changes } });
  const renderList = () =>
    disclosure.children.length === 1 &&
    disclosure.append(
      createPagedList(sessions, renderSession, pageSize, { offset, onNavigate: (offset) => saveState({ offset }) }),
    );
  const ontoggle = () => {
    saveState({ open: disclosure.open });
    renderList();
  };
  const disclosure = h("details.subagents", { open, ontoggle }, h("summary", {}, label));
  if (open) renderList();
  return disclosure;
}

/** Returns the label for a count of child sessions, which are subagents unless one is a side conversation. */
export const formatChildCount = (children) =>
  t(children.some(({ side }) => side) ? "children" : "subagents", children.length);

function formatMatchCount(children) {
  const hits = children.filter((child) => !isRelated(child));
  return [
    hits.length > 0 && t(hits.some(({ side }) => side) ? "matchingChildren" : "matchingSubagents", hits.length),
    hits.length < children.length && t("relatedChildren", children.length - hits.length),
  ]
    .filter(Boolean)
    .join(" · ");
}

/** Returns the list item for one family `row` of a search for `query`. `view` supplies the render and event hooks. */
export function renderFamilyRow(row, query, view) {
  const { session, unlistedRoot, subagents, duplicates, count, bytes } = row;
  const { id } = session ?? unlistedRoot;
  const totals = count > 1 ? t("familyTotals", count, formatSize(bytes)) : formatSize(bytes);
  const areSubagentsBest = !session || (isRelated(session) && !subagents.every(isRelated));

  function renderSession(member, isNested) {
    const { tier, cwd, positions = [] } = member;
    const renderPosition = (position) =>
      h("a.snippet.further", buildReaderLink(member, query, position), renderSnippet(position, ONE_LINE_LEAD_LENGTH));
    return h(
      "div.row",
      {},
      !isNested && view.renderPrefix?.(row),
      tier && createStarButton(member, view.onStar),
      h(
        "div.grow",
        {},
        h(tier ? "a.title" : "span.title", tier ? buildReaderLink(member, query, member) : {}, getTitle(member)),
        (member.side || !isNested) && createRelationTag(member),
        isRelated(member) && h("span.tag.related", { title: t("relatedHelp") }, t("related")),
        view.renderTags(member),
        createCaption(
          formatDate(member.activeAt),
          h("span", { title: cwd ?? "" }, getDirectoryName(cwd)),
          isNested ? formatSize(member.bytes) : totals,
          !isNested && member.parentTitle && t("startedBy", member.parentTitle),
        ),
        member.snippet && h("div.snippet", {}, renderSnippet(member)),
        tier && !isNested && positions.slice(1).map(renderPosition),
      ),
      view.renderSuffix?.(member),
    );
  }

  const renderUnlistedRoot = () =>
    h(
      "div.row",
      {},
      view.renderPrefix?.(row),
      h(
        "div.grow.stand-in",
        {},
        unlistedRoot.tier
          ? [t("subagentsOf"), h("a.title", buildReaderLink(unlistedRoot, "", {}), getTitle(unlistedRoot))]
          : t("subagentsOfGone"),
        createCaption(totals),
      ),
    );
  const renderNested = (member) => h("li.family", { "data-key": member.id }, renderSession(member, true));
  return h(
    "li.family",
    { "data-key": id },
    session ? renderSession(session, false) : renderUnlistedRoot(),
    subagents.length > 0 &&
      renderDisclosure(
        `subagents ${id} ${query}`,
        query ? formatMatchCount(subagents) : formatChildCount(subagents),
        subagents,
        renderNested,
        query ? { isOpen: areSubagentsBest, pageSize: MATCH_PAGE_SIZE } : {},
      ),
    duplicates.length > 0 &&
      renderDisclosure(`duplicates ${id} ${query}`, t("duplicates", duplicates.length), duplicates, renderNested, {}),
  );
}
