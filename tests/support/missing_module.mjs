// The Python build of DSH 0.2.1rc2 ships a package where its workspace controller cannot find it, so its page never
// starts. This points the import at the shipped copy.
import { registerHooks } from "node:module";

const PACKAGE_NAME = "@deepseek-ai/dsh-host-directory-picker";
const parentURL = `file:///snapshot/node/node_modules/@deepseek-ai/dsh/node_modules/${PACKAGE_NAME}-browse/lib/index.js`;

registerHooks({
  resolve: (specifier, context, next) => next(specifier, specifier === PACKAGE_NAME ? { ...context, parentURL } : context),
});

export function apply() {}
