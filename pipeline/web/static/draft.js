// Stores the unsaved edits of the policy form in sessionStorage, where they last as long as the browser's tab.

/** Returns the draft, whose `changes` has the edited values by policy key. */
export const loadDraft = () => JSON.parse(sessionStorage.getItem("draft")) ?? { changes: {} };

/** Stores `draft`. */
export const storeDraft = (draft) => sessionStorage.setItem("draft", JSON.stringify(draft));

/** Drops the unsaved edit of `key`, after another view has saved that key. */
export function removeFromDraft(key) {
  const draft = loadDraft();
  delete draft.changes[key];
  storeDraft(draft);
}
