// Renders the trash, with buttons that restore or permanently delete its items.
import { destroyTrashItems, restoreFromTrash } from "./actions.js";
import { getJson } from "./api.js";
import {
  PAGE_SIZE,
  createButton,
  createCaption,
  createCard,
  createList,
  createPagedList,
  createPager,
  createRelationTag,
  createTag,
  formatDateTime,
  formatSize,
  getDirectoryName,
  getTitle,
  h,
} from "./dom.js";
import { t } from "./i18n.js";
import { renderNoticeCard } from "./messages.js";
import { buildLink, replaceRoute, rerenderView, saveViewState } from "./router.js";
import { formatChildCount } from "./session_rows.js";

function renderRow(item) {
  const { subagents = [] } = item;
  const totalBytes = subagents.reduce((sum, { bytes }) => sum + bytes, item.bytes);
  return h(
    "li.family",
    { "data-key": item.name },
    h(
      "div.row",
      {},
      h(
        "div.grow",
        {},
        item.from === "cache"
          ? h("span.title", {}, t("cacheDocument"))
          : h("a.title", { href: buildLink("session", { id: item.name, tier: "trash" }) }, getTitle(item)),
        createRelationTag(item),
        item.setAside && createTag(t("setAside"), ".live"),
        createCaption(
          t("deletedAt", formatDateTime(item.deletedAt)),
          item.cwd && getDirectoryName(item.cwd),
          subagents.length ? t("familyTotals", subagents.length + 1, formatSize(totalBytes)) : formatSize(totalBytes),
          item.from !== "cache" && t(`from.${item.from}`),
        ),
      ),
      createButton(t("destroy"), () => destroyTrashItems([item.name]), ".danger"),
      createButton(t("restore"), () => restoreFromTrash(item)),
    ),
    subagents.length > 0 &&
      h(
        "details.subagents",
        {},
        h("summary", {}, formatChildCount(subagents)),
        createPagedList(subagents, renderRow),
      ),
  );
}

function goToOffset(offset) {
  replaceRoute("trash", { offset });
  saveViewState({ scroll: 0 });
  return rerenderView();
}

/** Fetches the page at `offset`, or the first page if that one is empty, and returns the view's elements. */
export default async function renderTrash({ offset = 0 }, signal) {
  const { data, notices } = await getJson("trash", { offset, limit: PAGE_SIZE }, signal);
  if (data.total && !data.items.length) return renderTrash({}, signal);
  return [
    h(
      "div.bar",
      {},
      h("h1.grow", {}, t("trash")),
      data.total > 0 && createButton(t("emptyTrash"), () => destroyTrashItems([]), ".danger"),
    ),
    renderNoticeCard(notices.map((notice) => ({ ...notice, action: null }))),
    createCard(
      null,
      data.total ? createList(data.items.map(renderRow)) : h("p.empty", {}, t("trashEmpty")),
      createPager(Number(offset), data.total, goToOffset),
    ),
  ];
}
