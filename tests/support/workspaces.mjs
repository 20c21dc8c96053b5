// The Python build of DSH answers 404 on its workspace routes, so this plugin serves the registry itself.
// Any request lists the workspaces; `?create=PATH` first makes sure that one exists.
// `?pin=ID` pins a session, and `?archive=ID` archives one.
import { createServer } from "node:http";

export const name = "test-workspaces";
export const inject = ["workspaceRegistry"];

export function apply(context) {
  const server = createServer(async (request, response) => {
    const query = new URL(request.url, "http://localhost").searchParams;
    if (query.has("create")) await context.workspaceRegistry.create(query.get("create"));
    if (query.has("pin")) await context.workspaceRegistry.pinSession(query.get("pin"));
    if (query.has("archive")) await context.workspaceRegistry.archiveSession(query.get("archive"));
    const workspaces = context.workspaceRegistry.list();
    response.end(JSON.stringify(Object.fromEntries(workspaces.map(({ path, id, sessionIds }) => [path, { id, sessions: sessionIds }]))));
  });
  context.effect(() => {
    server.listen(0, "127.0.0.1", () => console.log(`workspaces on port ${server.address().port}`));
    return () => server.close();
  });
}
