// Implements the buttons' actions. Each asks for confirmation if it affects additional sessions or deletes data.
import { postJson, submitChange } from "./api.js";
import { createCaption, createPagedList, createRelationTag, createTag, getTitle, h, showDialog } from "./dom.js";
import { removeFromDraft } from "./draft.js";
import { t } from "./i18n.js";
import { renderNoticeCard, showNotices } from "./messages.js";
import { getRoute, navigateTo, replaceRoute, rerenderView } from "./router.js";
import { isRelated } from "./session_rows.js";
import { discardDraft } from "./settings.js";

function renderAffectedSessions(sessions, selected = sessions) {
  const additionalCount = sessions.length - selected.length;
  const renderRow = (session) =>
    h(
      session.parent ? "li.row.below" : "li.row",
      {},
      h("span.grow", {}, getTitle(session)),
      createRelationTag(session),
      isRelated(session) && createTag(t("related"), ".related"),
      session.tier === "live" && createTag(t("tier.live"), ".live"),
    );
  return [additionalCount > 0 && h("p", {}, t("goAlong", additionalCount)), createPagedList(sessions, renderRow, 50)];
}

const confirmRestore = (family, selected) =>
  family.length <= selected.length ||
  showDialog(t("restoreQuestion", family.length), renderAffectedSessions(family, selected), t("restore"));

/** Restores the selected sessions with their families, then calls `refresh` with the report. */
export async function restoreSessions(selected, refresh) {
  const ids = selected.map(({ id }) => id);
  const { data: family } = await postJson("restore/preview", { ids });
  if (await confirmRestore(family, selected)) await submitChange("restore", { ids }, refresh);
}

/** Moves the selected sessions to the trash after confirmation, then calls `refresh` with the report. */
export async function deleteSessions(selected, refresh) {
  const tiers = [...new Set(selected.map(({ tier }) => tier))];
  const request = { ids: selected.map(({ id }) => id), tier: tiers.length === 1 ? tiers[0] : null };
  const { data: candidates, notices } = await postJson("delete/preview", request);
  const refusals = notices.map((notice) => ({
    ...notice,
    failed: true,
    retry: () => deleteSessions(selected, refresh),
  }));
  if (candidates.length === 0) return showNotices(refusals);
  const liveCount = candidates.filter(({ tier }) => tier === "live").length;
  const requested = candidates.filter(({ id }) => request.ids.includes(id));
  const relatedIds = new Set(selected.filter(isRelated).map(({ id }) => id));
  const rows = candidates.map((candidate) => ({ ...candidate, isHit: !relatedIds.has(candidate.id) }));
  const relatedCount = rows.filter(isRelated).length;
  const content = [
    renderNoticeCard(refusals),
    relatedCount > 0 && h("p.override", {}, t("relatedGoToo", relatedCount)),
    liveCount > 0 && h("p", {}, t("liveGoToo", liveCount)),
    renderAffectedSessions(rows, requested),
    createCaption(t("trashKeeps")),
  ];
  if (await showDialog(t("deleteQuestion", candidates.length), content, t("delete"))) {
    await submitChange("delete", { ...request, confirmed: candidates.map(({ id }) => id) }, refresh);
  }
}

/** Restores a trash item with its family, then calls `refresh` with the report. */
export async function restoreFromTrash(item, refresh) {
  const { data: family } = await postJson("trash/restore/preview", { names: [item.name] });
  const sessions = family.map((member) => ({ ...member, tier: member.from }));
  if (await confirmRestore(sessions, [item])) await submitChange("trash/restore", { names: [item.name] }, refresh);
}

/** Permanently deletes the named trash items, or all deleted items if `names` is empty, then calls `refresh`. */
export async function destroyTrashItems(names, refresh) {
  const { data: candidates } = await postJson("trash/empty/preview", { names });
  const requested = names.length ? names : candidates;
  if (
    await showDialog(
      t("emptyQuestion", candidates.length),
      [h("p", {}, t("cannotBeUndone")), renderAffectedSessions(candidates, requested)],
      t("destroy"),
      ".danger",
    )
  ) {
    await submitChange("trash/empty", { names, confirmed: candidates.map(({ name }) => name) }, refresh);
  }
}

/** Restores the sessions that are still cold from `batch`, after confirmation. */
export async function undoBatch(batch) {
  const { data: family } = await postJson("undo/preview", { batch: batch.id });
  const content = [
    family.length > 0 && [h("p", {}, t("undoMeans")), renderAffectedSessions(family, { length: batch.stillCold })],
    batch.stillTrashed > 0 && h("p", {}, t("expiry.undoMeans", batch.stillTrashed)),
  ];
  if (await showDialog(t("restoreQuestion", family.length + batch.stillTrashed), content, t("restore")))
    await submitChange("undo", { batch: batch.id });
}

/** Stages a new plan and opens it in the review view. */
export const stagePlan = () => submitChange("plan", {}, (batch) => batch && navigateTo("review", { id: batch }));

/** Sets `dryRun` to false in the policy file. */
export async function turnOffDryRun() {
  await postJson("settings", { changes: { dryRun: false } });
  removeFromDraft("dryRun");
}

/** Commits or resumes `batch`. Its id is written to the URL first, so that a reload returns to it. */
export function executeBatch(path, batch) {
  if (getRoute().view === "review") replaceRoute("review", { id: batch });
  return submitChange(path, { batch });
}

function retryRequest({ request }, overrides) {
  if (!request) return rerenderView();
  const { path, body } = request;
  // The set of affected sessions may have changed, so a delete needs a new confirmation.
  return path.startsWith("delete")
    ? deleteSessions(body.ids.map((id) => ({ id, tier: body.tier })))
    : submitChange(path, { ...body, ...overrides });
}

async function forceRestore(notice) {
  if (!(await showDialog(t("forceQuestion"), h("p", {}, t("forceMeans")), t("restore")))) return;
  await (notice.request?.body.names
    ? retryRequest(notice, { force: true })
    : submitChange("restore", { ids: [notice.values.id], force: true }));
}

async function unstarAndRetry({ values, retry = rerenderView }) {
  const id = values.cause?.values.id ?? values.id;
  await postJson("star", { ids: [id], starred: false });
  for (const star of document.querySelectorAll(`.star[data-session="${CSS.escape(id)}"]`))
    star.dispatchEvent(new Event("unstarred"));
  await retry();
}

/** Handlers by notice action. Null means no button: the view has its own control, or only a command applies. */
export const NOTICE_ACTIONS = {
  "clear-filters": null,
  force: forceRestore,
  "install-plugin": null,
  plan: stagePlan,
  repair: () => submitChange("repair", {}),
  resume: ({ values }) => executeBatch("resume", values.batch),
  retry: (notice) => (notice.retry ? notice.retry() : retryRequest(notice)),
  review: ({ values }) => navigateTo("review", { id: values.batch }),
  "search-deep": null,
  "search-live": null,
  "see-held": ({ values }) => navigateTo("review", { id: values.batch, part: "held" }),
  settings: () => navigateTo("settings"),
  "start-over": discardDraft,
  trash: () => navigateTo("trash"),
  "turn-off-dry-run": (notice) => turnOffDryRun().then(() => retryRequest(notice)),
  unstar: unstarAndRetry,
};
