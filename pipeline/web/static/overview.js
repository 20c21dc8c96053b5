// Renders the overview: disk usage, health checks, charts and recent batches.
import { executeBatch, stagePlan, undoBatch } from "./actions.js";
import { getJson, submitChange } from "./api.js";
import { renderChart } from "./chart.js";
import {
  createButton,
  createCaption,
  createCard,
  createPagedList,
  createTag,
  formatDateTime,
  formatNumber,
  formatSize,
  getDirectoryName,
  h,
} from "./dom.js";
import { t } from "./i18n.js";
import { renderNoticeCard } from "./messages.js";
import { buildLink } from "./router.js";

const renderStatistic = (label, value, ...children) =>
  h("section.card.figure", {}, h("span.muted", {}, label), h("strong", {}, value), children);

function renderDiskUsage({ cold, disk }) {
  const savedBytes = disk.savedBytes;
  return renderStatistic(
    t("diskSaved"),
    formatSize(Math.max(savedBytes, 0)),
    createCaption(
      cold.sessions ? t("diskUse", formatSize(disk.originalBytes), formatSize(disk.usedBytes)) : t("empty.cold"),
    ),
    cold.sessions > 0 &&
      savedBytes <= 0 &&
      createCaption(t(disk.packedSessions < cold.sessions ? "notPackedYet" : "overheadExceedsSaving")),
  );
}

function renderCheck(label, state, at, ...children) {
  return h(
    "div.bar",
    {},
    h("div.grow", {}, h(`div.check.${state}`, {}, t(`${label}.${state}`)), at && createCaption(formatDateTime(at))),
    children,
  );
}

const getCheckState = (at, hasFailed) => (at ? (hasFailed ? "bad" : "good") : "never");

function renderHealth({ lastVerify, backup, cold }, sweep) {
  const backupTime = backup?.error ? backup.failedAt : backup?.at;
  return h(
    "section.card.stack",
    { id: "health" },
    renderCheck("sweep", sweep.state, sweep.at),
    renderCheck(
      "verify",
      getCheckState(lastVerify?.at, lastVerify?.problems > 0),
      lastVerify?.at,
      cold.sessions > 0 && createButton(t("verifyNow"), () => submitChange("verify", {})),
    ),
    backup &&
      renderCheck(
        "backup",
        getCheckState(backupTime, backup.error),
        backupTime,
        !backup.error && backup.at && backup.behind && createTag(t("backupBehind")),
      ),
  );
}

function formatBatchCounts({ state, planned, frozen, stillCold }) {
  if (!frozen) return t("plannedCount", planned);
  return [
    ["running", "unfinished"].includes(state) ? t("frozenOfPlanned", frozen, planned) : t("frozenCount", frozen),
    stillCold < frozen && t("stillColdCount", stillCold),
  ];
}

function formatExpiryCounts({ state, plannedDeletions, plannedDestructions, deleted, destroyed }) {
  const isPlan = ["pending", "dry-run", "simulation"].includes(state);
  const counts = isPlan
    ? { plannedDeletionCount: plannedDeletions, plannedDestructionCount: plannedDestructions }
    : { deletedCount: deleted, destroyedCount: destroyed };
  return Object.entries(counts).map(([label, count]) => count > 0 && t(`expiry.${label}`, count));
}

const renderBatchRow = (batch) =>
  h(
    "li.row",
    { "data-key": batch.id },
    h(
      "div.grow",
      {},
      h("a.title", { href: buildLink("review", { id: batch.id }) }, formatDateTime(batch.now) || batch.id),
      createTag(t(`state.${batch.state}`), `.${batch.state}`),
      createCaption(formatBatchCounts(batch), formatExpiryCounts(batch)),
    ),
    batch.state !== "running" &&
      batch.stillCold + batch.stillTrashed > 0 &&
      createButton(t("undo"), () => undoBatch(batch)),
    batch.state === "unfinished" && createButton(t("do.resume"), () => executeBatch("resume", batch.id)),
  );

/** Fetches the status and returns the view's elements. */
export default async function renderOverview(_, signal) {
  const {
    data: { status, sweep, batches },
    notices,
  } = await getJson("overview", {}, signal);
  const ages = status.ages.map(({ fromDays, live }, index) => {
    const nextBucket = status.ages[index + 1];
    const label = nextBucket ? t("days", fromDays, nextBucket.fromDays) : t("daysOrMore", fromDays);
    return { label, live: live.sessions, value: `${formatNumber(live.sessions)} · ${formatSize(live.bytes)}` };
  });
  const projects = status.projects.map(({ cwd, liveBytes, coldBytes }) => ({
    label: cwd
      ? h("a", { href: buildLink("sessions", { project: cwd }) }, getDirectoryName(cwd))
      : getDirectoryName(cwd),
    title: cwd ?? "",
    live: liveBytes,
    cold: coldBytes,
    value: formatSize(liveBytes + coldBytes),
  }));
  const legend = ["cold", "live"].map((tier) => h(`span.muted.key.${tier}`, {}, t(`tier.${tier}`)));
  return [
    h(
      "div.bar",
      {},
      h("div.grow", {}, h("h1", {}, t("overview")), createCaption(status.home)),
      status.pending ? h("a", { href: "#review" }, t("planAwaits")) : createButton(t("do.plan"), stagePlan, ".primary"),
    ),
    h(
      "div.figures",
      {},
      renderDiskUsage(status),
      renderStatistic(
        t("keptOut"),
        formatNumber(status.cold.sessions),
        createCaption(t("stayLive", status.live.sessions)),
        status.trash.sessions > 0 && createCaption(t("inTrash", status.trash.sessions)),
      ),
      renderHealth(status, sweep),
    ),
    renderNoticeCard(notices),
    projects.length > 0 &&
      h(
        "div.columns",
        {},
        createCard([t("byProject"), legend], renderChart(projects)),
        status.live.sessions > 0 && createCard(t("byAge"), renderChart(ages)),
      ),
    createCard(
      t("recentBatches"),
      batches.length ? createPagedList(batches, renderBatchRow, 8) : h("p.empty", {}, t("noBatches")),
    ),
  ];
}
