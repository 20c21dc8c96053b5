// Sends requests to the plugin's routes in DSH's host, and holds their replies as React state.
window.__ModuleLoader__.load({
  id: "dsh-coldstore",
  chunk: "client.requests.js",
  factory: (require) => ({
    createExports({ ctx, getLanguage, t }) {
      const { useEffect, useState, useSyncExternalStore } = require("react");
      const POLL_INTERVAL_MS = 1000;
      const RETRY_MS = 3000;

      const useLanguage = () => useSyncExternalStore((onChange) => ctx.locale.subscribe(onChange), getLanguage);

      /** Resolves to `{data, notices, revision}`. An error that coldstore reported has `revision` too. */
      async function sendRequest(verb, fields, signal) {
        const body = JSON.stringify({ ...fields, language: getLanguage() });
        const headers = { "content-type": "application/json" };
        const response = await fetch(`api/coldstore/${verb}`, { method: "POST", headers, body, signal });
        const reply = response.ok ? await response.json() : { error: t("unreachable", { cause: response.status }) };
        if (reply.error) throw Object.assign(new Error(reply.error), { revision: reply.revision });
        return reply;
      }

      /**
       * Returns the reply to the newest request, with the `fields` that it answers. The previous reply stays meanwhile.
       * The request is repeated when `revision` changes, every `intervalMs`, and after an error, whose cause may end.
       */
      function useReply(verb, fields, { revision, delayMs = 0, intervalMs } = {}) {
        const [state, setState] = useState({ notices: [] });
        useEffect(() => {
          const controller = new AbortController();
          let timer;
          async function fetchReply(isRepeated) {
            if (isRepeated && document.hidden) return scheduleRepeat(POLL_INTERVAL_MS);
            const reply = await sendRequest(verb, fields, controller.signal).catch((error) => ({
              notices: [],
              error: error.message,
            }));
            if (controller.signal.aborted) return;
            const next = { ...reply, fields };
            setState((current) => (isRepeated && JSON.stringify(current) === JSON.stringify(next) ? current : next));
            if (reply.error || intervalMs) scheduleRepeat(intervalMs ?? RETRY_MS);
          }
          const scheduleRepeat = (timeoutMs) => void (timer = setTimeout(() => fetchReply(true), timeoutMs));
          timer = setTimeout(() => fetchReply(false), delayMs);
          return () => {
            clearTimeout(timer);
            controller.abort();
          };
        }, [JSON.stringify(fields), revision, useLanguage()]);
        return state;
      }

      /** Polls the host for the plugin's problems and the cold tier's `revision`, which starts no Python process. */
      const useStatus = () => useReply("status", {}, { intervalMs: POLL_INTERVAL_MS });

      /** Tracks the state of an asynchronous click handler. */
      function useAction(action) {
        const [state, setState] = useState({});
        const run = async () => {
          setState({ busy: true });
          try {
            setState({ result: await action() });
          } catch (error) {
            setState({ error: error.message });
          }
        };
        return { ...state, run };
      }

      return { sendRequest, useReply, useStatus, useAction };
    },
  }),
});
