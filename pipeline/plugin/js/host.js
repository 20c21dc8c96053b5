// Runs in DSH's host process. It imports nothing from DSH, and delegates every decision to coldstore.
import { Worker, findMissingPath, readSettings } from "./coldstore.js";
import { drainQueue, enqueueDeletion, subscribeToDeletions } from "./deletions.js";
import { Follower } from "./follow.js";

const STARTED_AT = Math.round(performance.timeOrigin);
const SERVICE_TIMEOUT_MS = 30_000;
// On Windows a running interpreter locks its own files, so the worker must not stay for long.
const WORKER_IDLE_TIMEOUT_MS = 60_000;
const READING_VERBS = ["list", "read", "outline", "figures"];
const RESTORING_VERBS = ["continue", "restore"];
const REFERENCE = /dsh-session:([\w-]+)/g;
// coldstore localizes all other text. These messages are for when it cannot be reached.
const MESSAGES = {
  en: {
    notInstalled: (path) =>
      `coldstore is no longer at ${path}. Install it again, then run \`coldstore plugin install\`.`,
    incompatible: (part, cause) => `This DSH does not suit the plugin's "${part}" part (${cause}). Upgrade coldstore.`,
    unresolvedReference: (cause) =>
      `A referenced session is not in DSH's list, and the cold tier cannot be read. ${cause}`,
  },
  zh: {
    notInstalled: (path) => `${path} 处已没有 coldstore。请重新安装，然后运行 \`coldstore plugin install\`。`,
    incompatible: (part, cause) => `插件的“${part}”部分与此版本的 DSH 不兼容（${cause}）。请升级 coldstore。`,
    unresolvedReference: (cause) => `引用的会话不在 DSH 的列表中，而冷存储目前无法读取。${cause}`,
  },
};

class Plugin {
  // The language of the tab that sent the last request, because a slash command carries none.
  language = "en";
  problems = new Map();
  follower;
  worker = new Worker(WORKER_IDLE_TIMEOUT_MS);

  get messages() {
    return MESSAGES[this.language];
  }

  /** Logs a problem once and shows it in the panel. Omitting `formatProblem` clears the problem of `part`. */
  reportProblem(part, formatProblem) {
    if (formatProblem && !this.problems.has(part)) console.error(`coldstore: ${formatProblem()}`);
    formatProblem ? this.problems.set(part, formatProblem) : this.problems.delete(part);
  }

  reportIncompatibility(part, cause) {
    this.reportProblem(part, () => this.messages.incompatible(part, cause));
  }

  /** Returns the error message if coldstore's interpreter or package no longer exists. */
  checkInstallation() {
    const missingPath = findMissingPath();
    this.reportProblem("missing", missingPath && (() => this.messages.notInstalled(missingPath)));
    return missingPath && this.messages.notInstalled(missingPath);
  }

  /** Sends `request` to coldstore. A request that restores gets no `signal`, so that it is never aborted. */
  async sendRequest(request, signal, worker = this.worker) {
    const errorMessage = this.checkInstallation();
    if (errorMessage) throw new Error(errorMessage);
    return worker.sendRequest({ language: this.language, startedAt: STARTED_AT, request }, signal);
  }

  /** Applies a reply's moves to DSH. After a failure, the follower's next poll retries them and reports the error. */
  async applyMoves({ moves }) {
    await this.follower?.apply(moves).catch(() => {});
  }
}

// From DSH 0.3 on, the service (known by its `host` method) gives the last `workspace-root/change`. In 0.2 it follows the
// model's own `cd`, which must not change the agent's scope.
function getSessionDirectory(ctx, session) {
  const service = ctx.get("workingDirectory");
  return service?.host ? service.get(session) : session.header.cwd;
}

function registerTools(ctx, plugin) {
  const sendToolRequest = (type, { name, arguments: values, agent }, signal) =>
    plugin.sendRequest(
      { type, name, arguments: values, cwd: agent && getSessionDirectory(ctx, agent.session), session: agent?.id },
      signal,
    );
  const definitions = readSettings().tools;
  const confirmedToolNames = new Set(definitions.filter((tool) => !tool.readOnly).map((tool) => tool.name));
  // Registered before the tools: if this fails, no tool can restore without confirmation.
  const askedExecutions = new WeakSet();
  ctx.on("tools/pre-execute", async (exec, next) => {
    const decision = await next();
    if (!confirmedToolNames.has(exec.name) || !["allow", "ask"].includes(decision.kind)) return decision;
    try {
      const { data } = await sendToolRequest("question", exec, exec.signal);
      askedExecutions.add(exec);
      return { kind: "ask", reason: data.en, displayReason: data };
    } catch (error) {
      return { kind: "deny", reason: error.message };
    }
  });
  for (const { readOnly, ...definition } of definitions) {
    ctx.tools.register({
      ...definition,
      output: { schema: { type: "string" }, render: (_, text) => [{ type: "text", text }] },
      isConcurrencySafe: () => readOnly,
      async execute(_, exec) {
        if (!readOnly && !askedExecutions.has(exec))
          throw new Error("DSH did not ask the user, so nothing was restored.");
        const reply = await sendToolRequest("tool", exec, readOnly ? exec.signal : undefined);
        plugin.applyMoves(reply);
        return reply.data;
      },
    });
  }
}

function registerCommand(ctx, plugin) {
  ctx.commands.register({
    name: "coldstore",
    description: "Search or restore cold sessions · 搜索或恢复冷会话",
    input: { hint: "search WORDS | restore ID" },
    async handler({ rawInput }) {
      try {
        const reply = await plugin.sendRequest({ type: "command", line: rawInput });
        await plugin.applyMoves(reply);
        return { kind: reply.data.failed ? "error" : "success", text: [reply.data.text, ...reply.notices].join("\n") };
      } catch (error) {
        return { kind: "error", text: error.message };
      }
    },
  });
}

/** Returns whether DSH lacks the session of the base64url reference `encoded`. */
async function isReferenceUnresolved(ctx, encoded) {
  try {
    const id = JSON.parse(Buffer.from(encoded, "base64url").toString());
    return !(ctx.get("sessions")?.get(id) ?? (await ctx.get("sessionPersistence").stat(id)));
  } catch {
    // DSH reports a malformed reference or an unreadable session itself.
    return false;
  }
}

/** Restores the sessions of the references in `encoded`, and returns the error text if DSH will lack one. */
async function restoreReferencedSessions(ctx, plugin, encoded, origin) {
  try {
    const reply = await plugin.sendRequest({ type: "references", encoded, origin });
    plugin.applyMoves(reply);
    return reply.data;
  } catch (error) {
    // A reference to a live session needs no cold tier.
    const unresolved = await Promise.all(encoded.map((reference) => isReferenceUnresolved(ctx, reference)));
    return unresolved.includes(true) && plugin.messages.unresolvedReference(error.message);
  }
}

// DSH resolves an @-reference after the other listeners of this event have run.
function restoreReferences(ctx, plugin) {
  ctx.on("agent/pre-step", async ({ agent, messages }, next) => {
    let failure;
    try {
      const blocks = messages.filter((message) => message.source.kind === "user").flatMap((message) => message.content);
      const encoded = blocks.flatMap((block) => [...(block.text ?? "").matchAll(REFERENCE)].map((match) => match[1]));
      if (encoded.length) failure = await restoreReferencedSessions(ctx, plugin, encoded, agent.session.header.origin);
    } catch (error) {
      // A change to DSH's message format must not fail every turn.
      console.error(`coldstore: ${error.message}`);
    }
    if (failure) throw new Error(failure);
    return next();
  });
}

function createDisposeSignal(ctx) {
  const controller = new AbortController();
  ctx.effect(() => () => controller.abort());
  return controller.signal;
}

function followMoves(ctx, plugin) {
  const signal = createDisposeSignal(ctx);
  plugin.follower = new Follower(ctx);
  signal.addEventListener("abort", () => (plugin.follower = undefined));
  const fetchMoves = async () => {
    const reply = await plugin.sendRequest({ type: "moves" }, signal);
    plugin.reportProblem("stale", reply.notices.length && (() => reply.notices.join(" ")));
    return reply;
  };
  plugin.follower.watch(fetchMoves, signal, (error) =>
    plugin.reportProblem("following", error && !plugin.problems.has("missing") && (() => error.message)),
  );
}

function forwardDeletions(ctx, plugin) {
  const signal = createDisposeSignal(ctx);
  const applyQueue = async () => {
    try {
      const { notices } = await plugin.sendRequest({ type: "deletions" });
      plugin.reportProblem("deletions", notices.length && (() => notices.join(" ")));
    } catch (error) {
      plugin.reportProblem("deletions", !plugin.problems.has("missing") && (() => error.message));
    }
  };
  // One at a time. The first applies what an earlier run of DSH left in the queue.
  let draining = drainQueue(applyQueue, signal);
  subscribeToDeletions(ctx, (sessions) => {
    enqueueDeletion(sessions);
    draining = draining.then(() => drainQueue(applyQueue, signal));
  });
}

// Routes under /api are behind DSH's own login.
function registerPanelRoutes(ctx, plugin) {
  const registerRoute = (verb, handler) =>
    ctx.connection.fetch.register({
      path: `/api/coldstore/${verb}`,
      methods: ["POST"],
      requestBody: "buffered",
      async fetch(request) {
        let reply;
        try {
          const { language, ...fields } = await request.json();
          if (Object.hasOwn(MESSAGES, language)) plugin.language = language;
          const { data, notices = [] } = await handler({ ...fields, type: verb }, request.signal);
          reply = { data, notices };
        } catch (error) {
          reply = { error: error.message };
        }
        return Response.json({ ...reply, revision: (await plugin.follower?.readRevision()) ?? "" });
      },
    });
  for (const verb of [...READING_VERBS, ...RESTORING_VERBS]) {
    registerRoute(verb, async (request, signal) => {
      const reply = await plugin.sendRequest(request, READING_VERBS.includes(verb) ? signal : undefined);
      // If the follower has failed, this success suggests that the cause has ended.
      plugin.follower?.scheduleRetry();
      if (reply.moves.length) await plugin.applyMoves(reply);
      return reply;
    });
  }
  registerRoute("status", () => ({ notices: [...plugin.problems.values()].map((formatProblem) => formatProblem()) }));
  registerRoute("broken", ({ cause }) => {
    plugin.reportIncompatibility("browser", cause);
    return {};
  });
  // The page's server must outlive its request, so it has its own process, without an idle timeout.
  const pageWorker = new Worker();
  ctx.effect(() => () => pageWorker.close());
  registerRoute("page", (request) => plugin.sendRequest(request, undefined, pageWorker));
}

// Each part waits for its own services, so that one row suits every profile.
const PARTS = [
  { name: "tools", start: registerTools, services: ["tools"] },
  { name: "references", start: restoreReferences, services: ["sessionReferenceResolver"] },
  { name: "command", start: registerCommand, services: ["commands"] },
  { name: "panel", start: registerPanelRoutes, services: ["connection"] },
  {
    name: "following",
    start: followMoves,
    services: ["sessionController", "sessionQuery", "sessionProjectionCache", "workspaceRegistry"],
  },
  { name: "forwardDeletions", start: forwardDeletions, services: ["workspaceRegistry"] },
];

/** Starts each part once its services are available, and reports the parts that fail. */
export function start(ctx) {
  const plugin = new Plugin();
  ctx.effect(() => () => plugin.worker.close());
  plugin.checkInstallation();
  for (const part of PARTS) {
    ctx.inject(part.services, (inner) => {
      try {
        plugin.reportProblem(part.name);
        part.start(inner, plugin);
      } catch (error) {
        plugin.reportIncompatibility(part.name, error.message);
      }
    });
  }
  // A renamed service raises no error, and is never injected. A profile with a web page should have all services.
  const timer = setTimeout(() => {
    for (const part of ctx.get("connection") || ctx.get("sessionController") ? PARTS : PARTS.slice(0, 1)) {
      const missingServices = part.services.filter((service) => !ctx.get(service));
      if (missingServices.length) plugin.reportIncompatibility(part.name, missingServices.join(", "));
    }
  }, SERVICE_TIMEOUT_MS).unref();
  ctx.effect(() => () => clearTimeout(timer));
}
