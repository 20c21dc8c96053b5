// Emits the events of a deletion as DSH 0.4 does, since the DSH that the tests run cannot delete a session.
export function apply(ctx) {
  ctx.inject(["connection"], (inner) => {
    inner.connection.fetch.register({
      path: "/api/test/announce-deletion",
      methods: ["POST"],
      requestBody: "buffered",
      async fetch(request) {
        const { sessionIds } = await request.json();
        await inner.parallel("workspace/session-stop", { sessionIds });
        await inner.parallel("workspace/session-deleted", { sessionIds });
        return Response.json({});
      },
    });
  });
}
