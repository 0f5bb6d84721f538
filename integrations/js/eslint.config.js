import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import tseslint from "typescript-eslint";

export default defineConfig(
  { ignores: ["dist", "generated"] },
  js.configs.recommended,
  { files: ["**/*.js"], languageOptions: { globals: { ...globals.browser, ...globals.node } } },
  { files: ["tests/*.ts"], extends: [tseslint.configs.strict] },
  {
    files: ["src/*.ts"],
    extends: [tseslint.configs.strictTypeChecked],
    languageOptions: { parserOptions: { projectService: true } },
    rules: {
      "@typescript-eslint/no-confusing-void-expression": ["error", { ignoreArrowShorthand: true }],
    },
  },
);
