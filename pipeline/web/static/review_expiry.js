// Renders the part of a batch's review that deletes cold sessions and destroys items in the trash.
import { createTag, formatSize, h } from "./dom.js";
import { t } from "./i18n.js";

const UNEXECUTED_STATES = ["dry-run", "simulation", "discarded", "superseded"];

/** Returns whether committing `outline` would delete or destroy anything. */
export const hasExpiry = (outline) => outline.delete.sessions > 0 || outline.destroy.sessions > 0;

/** Returns the names of the expiry tabs of `outline`. Destroyed items have no rows left to list. */
export const listExpiryTabs = ({ batch, destroy }) => [
  ...(batch.plannedDeletions > 0 ? ["delete"] : []),
  ...(destroy.sessions > 0 && !batch.destroyed ? ["destroy"] : []),
];

/** Returns a paragraph for the deletions of `outline` and one for its destructions, if it has any. */
export function renderExpirySummary(outline) {
  const { batch } = outline;
  const renderSentence = (action, isDone) => {
    const { sessions, bytes } = outline[action];
    const tense = isDone ? "past" : UNEXECUTED_STATES.includes(batch.state) ? "unexecuted" : "planned";
    return sessions > 0 && h("p.override", {}, t(`expiry.${action}.${tense}`, sessions, formatSize(bytes)));
  };
  return [renderSentence("delete", batch.deleted > 0), renderSentence("destroy", batch.destroyed > 0)];
}

/** Returns the tag of a row in an expiry tab. `reason` says why the session stays, if it does. */
export function renderExpiryTag({ outcome, decidedBy, tier }, reason) {
  if (decidedBy === "emptyTrashAfterDays") return createTag(t("expiry.inTrash"));
  if (outcome === "failed") return createTag(t("state.failed"), ".failed");
  if (reason) return createTag(t(reason === "live" ? "expiry.hasLiveMember" : `reason.${reason}`), ".live");
  if (outcome) return tier && createTag(t("expiry.restored"));
  return decidedBy.startsWith("rule") && createTag(t("ruleNumber", decidedBy.slice(5)));
}
