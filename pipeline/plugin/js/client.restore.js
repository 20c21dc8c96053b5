// Restores and continues sessions. The state outlives the panel, because a restore may finish after it is closed.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.restore.js",
  factory: (require) => ({
    createExports({ ctx, t, formatTitle, sendRequest, Button, Notice }) {
      const { createElement: h, useSyncExternalStore } = require("react");
      // The key of a restore of the selected rows. Any other key is a session id.
      const SELECTION_KEY = "";

      // Each key has `{busy}`, or an outcome: `{text, role, revision, action}`.
      let states = new Map();
      const listeners = new Set();
      let navigationCount = 0;

      function replaceStates(entries) {
        states = new Map(entries);
        for (const listener of listeners) listener();
      }

      function subscribeToStates(listener) {
        listeners.add(listener);
        return () => listeners.delete(listener);
      }

      const useRestoreStates = () => useSyncExternalStore(subscribeToStates, () => states);
      const setState = (key, state) => replaceStates([...states, [key, state]]);
      const removeStates = (predicate) => replaceStates([...states].filter(([key, state]) => !predicate(state, key)));
      const removeState = (key) => removeStates((_, candidate) => candidate === key);

      /** Records that the user has moved on. Outcomes are discarded, and a pending Continue will not open its session. */
      function recordNavigation() {
        navigationCount += 1;
        removeStates((state) => !state.busy);
      }

      const isArchived = (id) => ctx.get("workspaces").list.getSnapshot().archivedSessionIds.includes(id);

      async function runAction(key, action) {
        setState(key, { busy: true });
        try {
          const outcome = await action();
          outcome ? setState(key, outcome) : removeState(key);
        } catch (error) {
          setState(key, { text: error.message, role: "alert", revision: error.revision });
        }
      }

      function continueSession(row, confirmed = false) {
        const startCount = ++navigationCount;
        return runAction(row.id, async () => {
          const { data } = await sendRequest("continue", { id: row.id, confirmed });
          if (data.warning) {
            const action = { label: "continueAnyway", onClick: () => continueSession(row, true) };
            return { text: data.warning, role: "alert", action };
          }
          const workspace = ctx.get("uiWorkspace");
          // DSH closes an archived session as soon as it is opened.
          if (isArchived(data.id)) await workspace.unarchiveSession(data.id);
          if (navigationCount === startCount) return void workspace.openSession(data.id);
          const action = { label: "openSession", onClick: () => continueSession(row, true) };
          return { text: t("restored", { title: formatTitle(row) }), action };
        });
      }

      function restoreSessions(ids) {
        return runAction(SELECTION_KEY, async () => {
          const { restoredIds, failures } = (await sendRequest("restore", { ids })).data;
          const archivedCount = restoredIds.filter(isArchived).length;
          const lines = [
            restoredIds.length && t("restoredCount", { n: restoredIds.length }),
            archivedCount && t("archivedCount", { n: archivedCount }),
            ...failures,
          ];
          return { text: lines.filter(Boolean).join("\n"), role: failures.length ? "alert" : "status" };
        });
      }

      function ContinueButton({ row, primary }) {
        const busy = useRestoreStates().get(row.id)?.busy;
        return h(Button, {
          primary,
          busy,
          label: busy ? "restoring" : "continue",
          onClick: () => continueSession(row),
        });
      }

      function RestoreButton({ ids }) {
        const busy = useRestoreStates().get(SELECTION_KEY)?.busy;
        return h(Button, {
          primary: true,
          busy,
          label: busy ? "restoring" : "restore",
          onClick: () => restoreSessions(ids),
        });
      }

      /** Renders the outcomes whose key passes `acceptsKey`. An error is shown only until the cold tier's `revision` changes. */
      function Outcomes({ acceptsKey, revision }) {
        const isCurrent = (state) => !state.busy && (state.revision ?? revision) === revision;
        // Both buttons remove their notice. The reader then keeps the focus, so that Escape still closes it.
        const renderButton = ({ label, onClick }) =>
          h(Button, {
            label,
            onClick(event) {
              event.target.closest(".coldstore[tabindex]")?.focus({ preventScroll: true });
              onClick();
            },
          });
        return [...useRestoreStates()]
          .filter(([key, state]) => acceptsKey(key) && isCurrent(state))
          .map(([key, { text, role, action }]) =>
            h(
              Notice,
              { key, text, role },
              action && renderButton(action),
              renderButton({ label: "dismiss", onClick: () => removeState(key) }),
            ),
          );
      }

      return { recordNavigation, ContinueButton, RestoreButton, Outcomes };
    },
  }),
});
