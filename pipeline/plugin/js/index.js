// The entry point that DSH loads. DSH still starts if any other file of the plugin fails.
export const name = "coldstore";

/** Starts the plugin, and logs a failure instead of throwing it. */
export async function apply(ctx) {
  try {
    (await import("./host.js")).start(ctx);
  } catch (error) {
    console.error(`coldstore: the plugin did not start (${error.message}). Run \`coldstore plugin install\` again.`);
  }
}
