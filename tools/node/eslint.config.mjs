// The patterns are relative to the project's root, where scripts/check-javascript.sh runs ESLint.

import js from "@eslint/js";
import globals from "globals";

const consoleSource = "internal/console/web/**";

/** @type {import("eslint").Linter.Config[]} */
export default [
  js.configs.recommended,
  { rules: { eqeqeq: "error", "no-var": "error", "prefer-const": "error" } },
  // The console's tests run in Node, and hand functions to the browser.
  { files: [consoleSource, "internal/console/testdata/**"], languageOptions: { globals: globals.browser } },
  { ignores: [consoleSource], languageOptions: { globals: globals.node } },
];
