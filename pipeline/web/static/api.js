// Calls the server's API, and shows progress while requests are pending.
import { formatNumber, getById, h, replaceContent } from "./dom.js";
import { getTranslations, hasLabel, t } from "./i18n.js";
import { showNotices } from "./messages.js";
import { getHistoryEntryId, getRoute, rerenderView } from "./router.js";

const POLL_MS = 400;

/** A failed request, with the `notice` that describes it. */
export class ApiError extends Error {
  constructor(notice) {
    super(notice.text.en);
    this.notice = { ...notice, failed: true };
  }
}

async function fetchJson(path, options = {}) {
  const response = await fetch(`/api/${path}`, options).catch(() => null);
  const reply = await response?.json().catch(() => null);
  options.signal?.throwIfAborted();
  if (!reply) throw new ApiError({ text: getTranslations("offline") });
  return reply;
}

/** Returns a reply's data and notices, or throws ApiError. Each notice carries `request`, so that it can be retried. */
function unwrapReply({ data, notices, error }, request) {
  if (error) throw new ApiError({ ...error, request });
  return { data, notices: notices.map((notice) => ({ ...notice, request })) };
}

function showProgress(task) {
  const { label, done, total } = task ?? {};
  const isDeterminate = done < total;
  replaceContent(
    getById("progress"),
    task && [
      t(hasLabel(`progress.${label}`) ? `progress.${label}` : "working"),
      h("progress", isDeterminate ? { value: done, max: total } : {}),
      isDeterminate && h("span.muted", {}, `${formatNumber(done)} / ${formatNumber(total)}`),
    ],
  );
}

let pendingCount = 0;
let pollTimer;

async function trackProgress(promise) {
  pendingCount += 1;
  pollTimer ??= setInterval(async () => {
    const { change, reading } = await fetchJson("work").catch(() => ({}));
    if (pendingCount) showProgress(change ?? reading ?? {});
  }, POLL_MS);
  try {
    return await promise;
  } finally {
    if (--pendingCount === 0) {
      pollTimer = clearInterval(pollTimer);
      showProgress(null);
    }
  }
}

/** Sends a GET request and resolves to `{data, notices}`. Aborting `signal` also cancels the work on the server. */
export const getJson = async (path, parameters = {}, signal = null) =>
  unwrapReply(await trackProgress(fetchJson(`${path}?${new URLSearchParams(parameters)}`, { signal })));

/** Sends a POST request and resolves to `{data, notices}`. */
export const postJson = async (path, body = {}) =>
  unwrapReply(
    await trackProgress(
      fetchJson(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) }),
    ),
    { path, body },
  );

/** Shows a change's notices. Only the view that started it, or one that reports on changes, is rendered again. */
async function finishChange(promise, refresh) {
  const originEntryId = getHistoryEntryId();
  let reply;
  try {
    reply = await promise;
    showNotices(reply.notices);
  } finally {
    if (getHistoryEntryId() === originEntryId) await refresh(reply?.data);
    else if (["overview", "review"].includes(getRoute().view)) await rerenderView();
  }
}

/** Posts a change, shows its notices, and calls `refresh` with its data. */
export const submitChange = (path, body, refresh = rerenderView) => finishChange(postJson(path, body), refresh);

/** Resolves to whether the server is running a change. */
export const isChanging = async () => Boolean((await fetchJson("work")).change);

/** Waits for a change that was running when the page loaded, and shows its result. */
export async function awaitRunningChange() {
  const pollUntilDone = async () => {
    for (;;) {
      const { change, outcome } = await fetchJson("work");
      if (!change) return unwrapReply(outcome);
      await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    }
  };
  await finishChange(trackProgress(pollUntilDone()), rerenderView);
}
