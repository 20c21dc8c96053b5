// The entry point in the browser. There is no build step: DSH's loader serves each `client.<name>.js` as a chunk.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  factory(require) {
    // Each chunk exports a function, which receives DSH's context and the exports of the chunks before it. DSH 0.2 does
    // not let one chunk require another.
    const CHUNK_NAMES = ["labels", "style", "requests", "components", "restore", "reader", "rows", "panel", "settings"];

    async function loadChunks(ctx) {
      const chunks = await Promise.all(CHUNK_NAMES.map((name) => require.async(`./client.${name}.js`)));
      return chunks.reduce((exports, chunk) => ({ ...exports, ...chunk.createExports(exports) }), { ctx });
    }

    function registerViews({ ctx, t, STYLE, sendRequest, wrapInErrorBoundary, Snowflake, Panel, Settings }) {
      const registerSlot = (options, view) =>
        ctx.slots.inject(options.name, () => runGuarded(() => ctx.slots.register(options, view)) ?? (() => {}));
      // The host localizes slash commands in the language that it received last.
      const sendLanguage = () => sendRequest("status").catch(console.error);
      ctx.effect(() => {
        sendLanguage();
        return ctx.locale.subscribe(sendLanguage);
      });
      ctx.effect(() => {
        const style = document.head.appendChild(Object.assign(document.createElement("style"), { textContent: STYLE }));
        return () => style.remove();
      });
      registerSlot({ name: "main", key: "coldstore" }, wrapInErrorBoundary(Panel));
      registerSlot({ name: "sidebar.panellist", id: "coldstore", order: 90, label: () => t("panel") }, Snowflake);
      registerSlot(
        { name: "settings.section", id: "coldstore", order: 90, label: () => t("settings") },
        wrapInErrorBoundary(Settings),
      );
    }

    // The panel may not exist, so the host logs the error in DSH's terminal.
    function reportError(error) {
      console.error("coldstore:", error);
      fetch("api/coldstore/broken", { method: "POST", body: JSON.stringify({ cause: error.message }) }).catch(() => {});
    }

    // An uncaught error would stop DSH's whole page, so every synchronous entry point runs through this function.
    function runGuarded(callback) {
      try {
        return callback();
      } catch (error) {
        reportError(error);
      }
    }

    // follow.js sends this in place of an event for each of many moves. A fetch that is under way may predate them.
    function subscribeToBulkMoves({ remote, sessions }) {
      remote.$on(
        "api-session/removed",
        (id) => id === "coldstore: many moved" && sessions.refresh().then(() => sessions.refresh()),
      );
    }

    return {
      apply(ctx) {
        ctx.inject(["slots", "locale"], (inner) => void loadChunks(inner).then(registerViews).catch(reportError));
        ctx.inject(["remote", "sessions"], (inner) => void runGuarded(() => subscribeToBulkMoves(inner)));
      },
    };
  },
});
