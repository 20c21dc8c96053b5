// Each input line is an expected session count. Lists the sessions as DSH's page does, and prints the elapsed seconds.
import { createInterface } from "node:readline";

export const inject = ["sessionController"];

export function apply(ctx) {
  createInterface({ input: process.stdin }).on("line", async (line) => {
    const start = performance.now();
    const { items } = await ctx.sessionController.list({}, new AbortController().signal);
    console.log(`elapsed: ${items.length === Number(line) ? (performance.now() - start) / 1000 : `${items.length} sessions`}`);
  });
}
