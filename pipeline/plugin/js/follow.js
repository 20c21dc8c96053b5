// Synchronizes a running DSH with the cold tier, by emitting DSH events for the moves that coldstore reports.
import { readFile, stat } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";

const FIRST_POLL_DELAY_MS = 2000;
const POLL_INTERVAL_MS = 1000;
const RETRY_MS = 30_000;
const MAX_RETRY_MS = 600_000;
const TITLE_SAVE_TIMEOUT_MS = 2000;
// A tab renders its list for each event. Above this count, client.js is told to fetch the list once instead.
const MAX_EVENT_COUNT = 20;
const BULK_MOVE_SENTINEL = "coldstore: many moved";

/** Applies each reported move to DSH once. */
export class Follower {
  #ctx;
  #appliedStamps = new Map();
  #queue = Promise.resolve();
  #watchedPaths = [];
  // The time of the next attempt after a failure, or Infinity.
  #retryAt = Infinity;

  constructor(ctx) {
    this.#ctx = ctx;
  }

  /** Returns a string of the watched files' mtimes, which changes with every move. */
  async readRevision() {
    const readModificationTime = async (path) => (await stat(path).catch(() => {}))?.mtimeMs;
    return (await Promise.all(this.#watchedPaths.map(readModificationTime))).join();
  }

  /** Polls the revision and fetches moves when it changes. Unlike fs.watch, this works on any file system. */
  async watch(fetchMoves, signal, report) {
    let lastRevision;
    let retryMs = RETRY_MS;
    for (let delay = FIRST_POLL_DELAY_MS; await sleep(delay, true, { signal, ref: false }).catch(() => false);) {
      delay = POLL_INTERVAL_MS;
      const revision = await this.readRevision();
      if (revision === lastRevision && Date.now() < this.#retryAt) continue;
      lastRevision = revision;
      try {
        const { data, moves } = await fetchMoves();
        await this.apply(moves);
        [this.#watchedPaths, this.#retryAt, retryMs] = [data, Infinity, RETRY_MS];
        report();
      } catch (error) {
        if (!signal.aborted) report(error);
        // The delay grows, so that the worker can exit while the cold disk is away.
        [this.#retryAt, retryMs] = [Date.now() + retryMs, Math.min(2 * retryMs, MAX_RETRY_MS)];
      }
    }
  }

  /** Repeats a failed fetch at the next poll. */
  scheduleRetry() {
    if (this.#retryAt < Infinity) this.#retryAt = 0;
  }

  /** Applies `moves` serially. On resolution DSH has them all, even those that an earlier call emitted. */
  apply(moves) {
    const applied = this.#queue.then(() =>
      this.#emitMoves(moves.filter((move) => this.#appliedStamps.get(move.id) !== move.stamp)),
    );
    this.#queue = applied.catch(() => {});
    return applied;
  }

  async #emitMoves(moves) {
    const newestFirst = moves.toSorted((left, right) => right.stamp - left.stamp);
    const restored = newestFirst.filter((move) => move.live);
    const rows = restored.length ? await this.#registerSessions(restored) : new Map();
    for (const { id, live } of newestFirst.slice(0, MAX_EVENT_COUNT)) {
      if (!live) this.#ctx.emit("api-session/removed", id);
      else if (rows.has(id)) this.#ctx.emit("api-session/added", rows.get(id));
    }
    if (moves.length > MAX_EVENT_COUNT) this.#ctx.emit("api-session/removed", BULK_MOVE_SENTINEL);
    for (const move of moves) this.#appliedStamps.set(move.id, move.stamp);
  }

  /** Caches the title and attaches the workspace of each restored session, and returns DSH's rows by id. */
  async #registerSessions(moves) {
    const rows = await this.#listRows();
    const listed = moves.filter((move) => rows.has(move.id));
    const untitled = listed.filter((move) => !rows.get(move.id).projections?.values.title);
    // One session's damaged log or vanished directory must not keep the others out of the list.
    const createErrorLogger = (move) => (error) => console.error(`coldstore: ${move.id}: ${error.message}`);
    for (const move of untitled) await this.#cacheTitle(move, rows.get(move.id)).catch(createErrorLogger(move));
    for (const move of listed.filter((candidate) => candidate.workspaceId || candidate.workspace))
      await this.#attachToWorkspace(move).catch(createErrorLogger(move));
    return untitled.length ? this.#listRows() : rows;
  }

  async #listRows() {
    const { items } = await this.#ctx.sessionController.list({}, new AbortController().signal);
    return new Map(items.map((row) => [row.sessionId, row]));
  }

  // DSH reads its cache of titles only at its start. Neither way here takes the session's lock or writes to its log.
  async #cacheTitle({ id, document }, { formatStatus }) {
    const cache = this.#ctx.sessionProjectionCache;
    // The log is more reliable than the restored cache document, but DSH reads an older log only once it is opened.
    if (formatStatus === "migration-required") {
      const record = await readFile(document, "utf8").then(
        (text) => JSON.parse(text).record,
        () => {},
      );
      if (record?.identity) await cache.put(id, record.identity, record.rows);
      return;
    }
    const observation = await this.#ctx.sessionQuery.observeSession(id);
    const { header, inheritedEventCount } = observation;
    try {
      // DSH 0.3 dropped `coldSnapshot`. Its `write` reads only these fields of a session.
      if (!cache.coldSnapshot)
        return await cache.write({ id, header, inheritedEventCount, readonlyView: () => observation.data });
      cache.coldSnapshot(header, inheritedEventCount, observation.events);
    } finally {
      observation[Symbol.dispose]();
    }
    // DSH saves the snapshot in the background.
    for (let elapsedMs = 0; elapsedMs < TITLE_SAVE_TIMEOUT_MS && !cache.cachedSnapshot(header); elapsedMs += 10)
      await sleep(10);
  }

  async #attachToWorkspace({ id, workspaceId, workspace: path, makeWorkspace }) {
    const registry = this.#ctx.workspaceRegistry;
    // Two workspaces can share a directory, so the path is used only if no workspace has the id.
    let workspace = workspaceId && registry.get(workspaceId);
    if (!workspace && path)
      workspace = await (makeWorkspace ? registry.create(path) : registry.resolveByPath(path).catch(() => {}));
    if (!workspace) return;
    await workspace.attachSession(id);
    // An id that was cold at DSH's start but is still in the workspace file is pruned by the first call and added by the second.
    if (!workspace.sessionIds.includes(id)) await workspace.attachSession(id);
  }
}
