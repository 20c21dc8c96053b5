// Passes DSH's deletions on to coldstore. DSH announces each once, so it is queued on disk until coldstore has applied it.
import { randomUUID } from "node:crypto";
import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

const QUEUE_DIRECTORY = fileURLToPath(new URL("deletions", import.meta.url));
const RETRY_MS = 10_000;
const MAX_RETRY_MS = 60_000;

/** Calls `listener` with the `{id, createdAt}` of each session of a deletion. */
export function subscribeToDeletions(ctx, listener) {
  // A script can reuse the id of a cold session. The creation time tells the two apart, and is readable only until the
  // deletion, which waits for the listeners of this event.
  const creationTimes = new Map();
  ctx.on("workspace/session-stop", async ({ sessionIds }) => {
    for (const id of sessionIds) {
      const session = ctx.get("sessions")?.get(id) ?? (await ctx.get("sessionPersistence")?.stat(id));
      creationTimes.set(id, session?.header.createdAt);
    }
  });
  ctx.on("workspace/session-deleted", ({ sessionIds }) => {
    listener(sessionIds.map((id) => ({ id, createdAt: creationTimes.get(id) })));
  });
}

/** Writes a queue record synchronously, so that it is on disk before DSH confirms the deletion. */
export function enqueueDeletion(sessions) {
  const deletedAt = Date.now();
  const path = join(QUEUE_DIRECTORY, `${deletedAt}-${randomUUID()}`);
  mkdirSync(QUEUE_DIRECTORY, { recursive: true, mode: 0o700 });
  writeFileSync(`${path}.tmp`, JSON.stringify({ deletedAt, sessions }), { mode: 0o600, flush: true });
  renameSync(`${path}.tmp`, `${path}.json`);
}

async function hasQueuedDeletions() {
  const names = await readdir(QUEUE_DIRECTORY).catch(() => []);
  return names.some((name) => name.endsWith(".json"));
}

/** Calls `applyQueue` until the queue is empty or `signal` aborts, doubling the delay between attempts. */
export async function drainQueue(applyQueue, signal) {
  for (
    let delay = RETRY_MS;
    !signal.aborted && (await hasQueuedDeletions());
    delay = Math.min(2 * delay, MAX_RETRY_MS)
  ) {
    await applyQueue();
    if (await hasQueuedDeletions()) await sleep(delay, undefined, { signal, ref: false }).catch(() => {});
  }
}
