// Run from the repository's root, to which these paths are relative.
import js from "@eslint/js";
import globals from "globals";

const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "createContextualFragment"];

export default [
  { ignores: ["coordinator/web/vendor/"] },
  js.configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  {
    files: ["coordinator/web/**"],
    rules: {
      "no-restricted-properties": ["error", ...MARKUP_SINKS.map((property) => ({ property, message: "Text stays text: use dom.js." }))],
    },
  },
  { files: ["testbed/**"], languageOptions: { globals: globals.node } },
];
