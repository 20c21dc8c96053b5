// Sends requests to coldstore's worker process, with one line of JSON each way and no shell.
import { spawn } from "node:child_process";
import { existsSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";

const PLUGIN_DIRECTORY = dirname(fileURLToPath(import.meta.url));
const SETTINGS_PATH = join(PLUGIN_DIRECTORY, "settings.json");
const MAX_STDERR_LENGTH = 2000;

/** Reads settings.json. It is read per request, so that a reinstall takes effect in a running DSH. */
export function readSettings() {
  const saved = JSON.parse(readFileSync(SETTINGS_PATH, "utf8"));
  const installDirectory = join(saved.home, basename(PLUGIN_DIRECTORY));
  // Only the native call also normalizes letter case, which may differ on Windows.
  const isOriginalHome =
    existsSync(installDirectory) && realpathSync.native(installDirectory) === realpathSync.native(PLUGIN_DIRECTORY);
  // A copy of a home must not act on the original.
  return isOriginalHome ? saved : { ...saved, home: dirname(PLUGIN_DIRECTORY), cold: null, policy: null };
}

/** Returns the path of the Python interpreter or the package if it no longer exists. */
export function findMissingPath() {
  const saved = readSettings();
  return [saved.python, saved.package].find((path) => !existsSync(path));
}

/** Returns a string that changes when coldstore is upgraded or the plugin is installed again. */
function readInstallationStamp(settings) {
  const paths = [SETTINGS_PATH, settings.python, join(settings.package, "__init__.py")];
  return paths.map((path) => statSync(path, { throwIfNoEntry: false })?.ctimeMs).join();
}

/** One Python process, which handles its requests concurrently. */
class WorkerProcess {
  #child;
  #pendingRequests = new Map();
  #lastId = 0;
  #idleTimer;
  #idleTimeoutMs;
  #stderrTail = "";
  acceptsRequests = true;

  constructor({ python, home }, idleTimeoutMs) {
    this.#idleTimeoutMs = idleTimeoutMs;
    const child = (this.#child = spawn(python, ["-P", "-m", "pipeline.plugin"], { cwd: home, windowsHide: true }));
    child.on("error", (error) => this.#rejectAll(error));
    child.on("exit", () => (this.acceptsRequests = false));
    child.on("close", (code, signal) => {
      const cause = this.#stderrTail.trim().split("\n").at(-1) || `exit ${code ?? signal}`;
      this.#rejectAll(new Error(`coldstore: ${cause}`));
    });
    // A write to a process that has exited is reported by the close event.
    child.stdin.on("error", () => {});
    child.stderr.setEncoding("utf8").on("data", (text) => {
      this.#stderrTail = (this.#stderrTail + text).slice(-MAX_STDERR_LENGTH);
    });
    createInterface({ input: child.stdout }).on("line", (line) => this.#handleReply(line));
  }

  /** Sends `envelope` and resolves to its reply. Aborting `signal` rejects at once, and cancels the request. */
  sendRequest(envelope, signal) {
    const id = ++this.#lastId;
    const cancelRequest = () => {
      this.#writeMessage({ id, cancel: true });
      this.#removeRequest(id)?.reject(signal.reason);
    };
    signal?.addEventListener("abort", cancelRequest);
    return new Promise((resolve, reject) => {
      this.#pendingRequests.set(id, { resolve, reject });
      this.#updateIdleState();
      this.#writeMessage({ ...envelope, id });
    }).finally(() => signal?.removeEventListener("abort", cancelRequest));
  }

  /** Closes the standard input of the process, which completes its pending requests and then exits. */
  close() {
    this.acceptsRequests = false;
    this.#child.stdin.end();
  }

  #writeMessage(message) {
    const replaceSurrogates = (_, value) => (typeof value === "string" ? value.toWellFormed() : value);
    if (this.acceptsRequests) this.#child.stdin.write(`${JSON.stringify(message, replaceSurrogates)}\n`);
  }

  #handleReply(line) {
    let reply;
    try {
      reply = JSON.parse(line);
    } catch {
      // Python's start-up, such as a sitecustomize module, can print before the worker redirects its output.
      return void console.error(`coldstore: ${line}`);
    }
    const request = this.#removeRequest(reply?.id);
    reply?.error ? request?.reject(new Error(reply.error)) : request?.resolve(reply);
  }

  #removeRequest(id) {
    const request = this.#pendingRequests.get(id);
    this.#pendingRequests.delete(id);
    this.#updateIdleState();
    return request;
  }

  #rejectAll(error) {
    this.acceptsRequests = false;
    for (const id of [...this.#pendingRequests.keys()]) this.#removeRequest(id).reject(error);
  }

  // An idle process must not keep a headless DSH from exiting.
  #updateIdleState() {
    const isIdle = this.#pendingRequests.size === 0;
    const { stdin, stdout, stderr } = this.#child;
    for (const handle of [this.#child, stdin, stdout, stderr]) isIdle ? handle.unref() : handle.ref();
    clearTimeout(this.#idleTimer);
    if (isIdle && this.#idleTimeoutMs) this.#idleTimer = setTimeout(() => this.close(), this.#idleTimeoutMs).unref();
  }
}

/** Starts a process on demand, and replaces it after it exits or coldstore is upgraded. */
export class Worker {
  #process;
  #installationStamp;
  #idleTimeoutMs;

  /** Without `idleTimeoutMs`, the process runs until `close` is called or DSH exits. */
  constructor(idleTimeoutMs) {
    this.#idleTimeoutMs = idleTimeoutMs;
  }

  /** Sends `request` and resolves to `{data, notices, moves}`. */
  async sendRequest(request, signal) {
    signal?.throwIfAborted();
    const settings = readSettings();
    const installationStamp = readInstallationStamp(settings);
    if (!this.#process?.acceptsRequests || installationStamp !== this.#installationStamp) {
      this.close();
      this.#process = new WorkerProcess(settings, this.#idleTimeoutMs);
      this.#installationStamp = installationStamp;
    }
    const { home, cold, policy } = settings;
    return this.#process.sendRequest({ home, cold, policy, ...request }, signal);
  }

  /** Lets the current process exit once its pending requests are complete. */
  close() {
    this.#process?.close();
  }
}
