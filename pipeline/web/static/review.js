// Renders a batch for review: its totals, its sessions, and the buttons that commit, discard or undo it.
import { executeBatch, stagePlan, turnOffDryRun, undoBatch } from "./actions.js";
import { getJson, submitChange } from "./api.js";
import { renderChart } from "./chart.js";
import {
  createButton,
  createCaption,
  createCard,
  createTabs,
  createTag,
  formatDateTime,
  formatNumber,
  formatSize,
  getDirectoryName,
  h,
  replaceContent,
  showDialog,
} from "./dom.js";
import { loadDraft } from "./draft.js";
import { t } from "./i18n.js";
import { renderNoticeCard } from "./messages.js";
import { hasExpiry, listExpiryTabs, renderExpirySummary, renderExpiryTag } from "./review_expiry.js";
import { rerenderView } from "./router.js";
import { createSessionList } from "./session_list.js";

const MAX_CHART_PROJECTS = 6;
const OPEN_STATES = ["running", "unfinished"];

const formatTotals = ({ sessions, bytes }) => t("amount", t("sessionCount", sessions), formatSize(bytes));

function formatHeadline({ batch, freeze }) {
  if (batch.state === "undone") return t("headline.undone", batch.frozen);
  if (batch.state === "pending" && !freeze.sessions) return t("headline.empty");
  return t(`headline.${batch.state === "failed" ? "done" : batch.state}`, formatTotals(freeze));
}

const formatChildCounts = ({ subagents, sideConversations }) =>
  [
    subagents > 0 && t("withSubagents", subagents),
    sideConversations > 0 && t("withSideConversations", sideConversations),
  ]
    .filter(Boolean)
    .join(" ");

const hasChanges = (outline) => outline.freeze.sessions > 0 || outline.leftovers > 0 || hasExpiry(outline);

function formatRemarks({ batch, freeze, held, leftovers, keepStarred }) {
  const isPending = batch.state === "pending";
  return [
    (isPending || batch.stillCold > 0) && formatChildCounts(freeze),
    OPEN_STATES.includes(batch.state) && batch.stillCold > 0 && t("frozenSoFar", batch.stillCold),
    held.sessions > 0 && t(isPending ? "heldNow" : "heldThen", held.sessions),
    batch.stillCold > 0 && batch.stillCold < batch.frozen && t("stillCold", batch.stillCold),
    isPending && leftovers > 0 && t("leftovers", leftovers),
    isPending && freeze.sessions > 0 && t(keepStarred ? "starToKeep" : "starsDoNotKeep"),
  ]
    .filter(Boolean)
    .join(" ");
}

function renderUnsavedWarning() {
  const keys = Object.keys(loadDraft().changes).filter((key) => key !== "dryRun");
  return (
    keys.length > 0 &&
    h("p.override", {}, t("unsavedIgnored", keys.join(", ")), " ", h("a", { href: "#settings" }, t("do.settings")))
  );
}

function confirmCommit(outline) {
  const { freeze, held, leftovers, dryRun, projects } = outline;
  const warnings = [renderUnsavedWarning(), dryRun && h("p.override", {}, t("commitInDryRun"))];
  if (hasExpiry(outline)) {
    const freezes = freeze.sessions > 0 && h("p", {}, t("expiry.alsoFreezes", formatTotals(freeze)));
    const content = [freezes, renderExpirySummary(outline), warnings];
    return showDialog(t("expiry.commitQuestion"), content, t(dryRun ? "turnOffAndCommit" : "commit"));
  }
  if (!freeze.sessions)
    return showDialog(t("clearQuestion", leftovers), warnings, t(dryRun ? "turnOffAndCommit" : "commit"));
  const content = [
    h("p", {}, t("commitMeans"), " ", formatChildCounts(freeze), " ", held.sessions > 0 && t("heldNow", held.sessions)),
    renderProjectChart(projects.freeze, ({ cwd }) => getDirectoryName(cwd)),
    warnings,
  ];
  return showDialog(t("commitQuestion", formatTotals(freeze)), content, t(dryRun ? "turnOffAndFreeze" : "freeze"));
}

async function commitBatch(id) {
  const { data: outline } = await getJson("batch", { id });
  if (outline.batch.state === "pending") {
    if (!hasChanges(outline)) return rerenderView();
    if (!(await confirmCommit(outline))) return;
    if (outline.dryRun) await turnOffDryRun();
  }
  await executeBatch("commit", id);
}

function renderProjectChart(projects, getLabel) {
  const omittedCount = projects.length - MAX_CHART_PROJECTS;
  const bars = projects
    .slice(0, MAX_CHART_PROJECTS)
    .map((project) => ({
      label: getLabel(project),
      title: project.cwd ?? "",
      cold: project.bytes,
      value: `${formatNumber(project.sessions)} · ${formatSize(project.bytes)}`,
    }));
  return [renderChart(bars), omittedCount > 0 && createCaption(t("moreProjects", omittedCount))];
}

function renderButtons(outline) {
  const { batch } = outline;
  const { id, state } = batch;
  const discardBatch = () => submitChange("discard", { batch: id });
  if (state === "pending")
    return [
      createButton(t("planAgain"), stagePlan),
      createButton(t("discard"), discardBatch),
      hasChanges(outline) && createButton(t("commit"), () => commitBatch(id), ".primary"),
    ];
  return (
    state !== "running" && [
      batch.stillCold + batch.stillTrashed > 0 && createButton(t("undo"), () => undoBatch(batch)),
      state === "unfinished"
        ? createButton(t("do.resume"), () => executeBatch("resume", id), ".primary")
        : createButton(t("do.plan"), stagePlan),
    ]
  );
}

/** Fetches the batch `parameters.id`, by default the open batch, and returns the view's elements. */
export default async function renderReview(parameters, signal) {
  let { data: outline, notices } = await getJson("batch", { id: parameters.id ?? "" }, signal);
  const title = h("h1.grow", {}, t("review"));
  if (!outline)
    return [
      title,
      h("div.card.empty", {}, h("p", {}, t("nothingPending")), createButton(t("do.plan"), stagePlan, ".primary")),
    ];
  const { id } = outline.batch;
  const [summary, tabBar, totals] = [h("section.card.stack", { id: "summary" }), h("div.bar"), h("div.columns")];
  const [titleBar, noticeArea] = [h("div.bar"), h("div.stack")];

  function getTabName(part) {
    const { frozen, deleted, state } = outline.batch;
    const isDone = { delete: deleted, destroy: 0 }[part] ?? frozen + deleted;
    return t(`part.${part}.${isDone && !OPEN_STATES.includes(state) ? "past" : "planned"}`);
  }

  async function applyFilter(changes) {
    await sessionList.updateState(changes);
    tabBar.scrollIntoView({ block: "start" });
  }

  function renderSummary() {
    const { batch, reasons, projects } = outline;
    const { part, reason } = sessionList.state;
    const renderProjectLabel = ({ cwd }) =>
      cwd
        ? createButton(getDirectoryName(cwd), () => applyFilter({ part: "freeze", reason: "", project: cwd }), ".link")
        : getDirectoryName(cwd);
    const buildReasonBar = ({ reason, sessions }) => ({
      label: createButton(t(`reason.${reason}`), () => applyFilter({ part: "keep", reason, project: "" }), ".link"),
      live: sessions,
      value: formatNumber(sessions),
    });
    const getLabel = (name) => `${getTabName(name)} (${formatNumber(outline[name].sessions)})`;
    replaceContent(titleBar, title, renderButtons(outline));
    replaceContent(noticeArea, renderNoticeCard(notices));
    replaceContent(
      summary,
      h(
        "div.bar",
        {},
        h("h2.grow", {}, formatHeadline(outline)),
        createTag(t(`state.${batch.state}`), `.${batch.state}`),
      ),
      formatRemarks(outline) && h("p", {}, formatRemarks(outline)),
      renderExpirySummary(outline),
      createCaption(t("plannedAt", formatDateTime(batch.now)), id),
    );
    replaceContent(
      totals,
      projects.freeze.length > 0 && createCard(t("byProject"), renderProjectChart(projects.freeze, renderProjectLabel)),
      reasons.length > 0 && createCard(t("whyStay"), renderChart(reasons.map(buildReasonBar))),
    );
    totals.hidden = !totals.firstChild;
    replaceContent(
      tabBar,
      createTabs(
        ["freeze", ...listExpiryTabs(outline), "held", "keep"]
          .filter((name) => name !== "held" || outline.held.sessions || part === name)
          .map((name) => [name, getLabel(name)]),
        part,
        (name) => sessionList.updateState({ part: name, reason: "", project: "" }),
      ),
      reason &&
        createButton(`${t(`reason.${reason}`)} ×`, () => sessionList.updateState({ reason: "" }), "", {
          title: t("clearFilters"),
        }),
    );
    sessionList.setProjects(projects[part] ?? []);
  }

  function renderDecisionTag(session) {
    const reason = outline.obstacles[session.id] ?? session.reason;
    if (["delete", "destroy"].includes(sessionList.state.part)) return renderExpiryTag(session, reason);
    if (session.outcome === "failed") return createTag(t("state.failed"), ".failed");
    if (reason)
      return [
        createTag(t(`reason.${reason}`), ".live"),
        ["bound", "referenced"].includes(reason) && session.detail && createCaption(session.detail),
      ];
    if (session.tier !== (session.outcome ? "cold" : "live")) return createTag(t(`now.${session.tier || "gone"}`));
    return session.decidedBy?.startsWith("maxLive")
      ? createTag(t("forBudget"))
      : session.decidedBy?.startsWith("rule") && createTag(t("ruleNumber", session.decidedBy.slice(5)));
  }

  const defaultPart = outline.batch.planned > 0 ? "freeze" : (listExpiryTabs(outline)[0] ?? "freeze");
  const sessionList = createSessionList("review", { part: defaultPart, ...parameters, id }, signal, {
    path: "batch/rows",
    renderTags: renderDecisionTag,
    renderEmpty: () => t("none"),
    renderHints: ({ otherHitCounts }) =>
      Object.entries(otherHitCounts)
        .filter(([, hitCount]) => hitCount > 0)
        .map(([part, hitCount]) =>
          createButton(
            t("hitsInTab", hitCount, getTabName(part)),
            () => sessionList.updateState({ part, reason: "" }),
            ".link",
          ),
        ),
    onChange: renderSummary,
    async onStar() {
      if (outline.batch.state !== "pending") return;
      ({ data: outline, notices } = await getJson("batch", { id }, signal));
      renderSummary();
      await sessionList.loadRows();
    },
  });
  await sessionList.loadRows();
  renderSummary();
  return [
    titleBar,
    noticeArea,
    summary,
    totals,
    createCard(null, tabBar, sessionList.search, sessionList.results),
  ];
}
