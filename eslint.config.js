import js from "@eslint/js";
import globals from "globals";

export default [
  { ignores: [".*/"] },
  js.configs.recommended,
  { files: ["makaio_adapters/**"], languageOptions: { globals: globals.browser } },
  { files: ["**/*.mjs"], languageOptions: { globals: globals.node } },
];
