// For src/api/http/console. Run from the repository's root, as `make lint-console` does.
import js from "@eslint/js";
import globals from "globals";

const PARSES_HTML = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

export default [
  js.configs.recommended,
  {
    languageOptions: { globals: globals.browser },
    rules: {
      eqeqeq: "error",
      "no-var": "error",
      "prefer-const": "error",
      "no-eval": "error",
      "no-implied-eval": "error",
      // Each is a global that a forgotten import or parameter would silently fall back on.
      "no-restricted-globals": ["error", "event", "name", "status", "close", "open", "origin"],
      "no-restricted-properties": [
        "error",
        ...PARSES_HTML.map((property) => ({ property, message: "Text stays text: use `h`." })),
      ],
    },
  },
];
