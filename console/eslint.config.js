import js from "@eslint/js";
import reactHooks from "eslint-plugin-react-hooks";
import typescript from "typescript-eslint";

export default typescript.config(
  { ignores: ["dist", "src/api/schema.d.ts"] },
  js.configs.recommended,
  typescript.configs.recommended,
  reactHooks.configs["recommended-latest"],
  { rules: { "react-hooks/exhaustive-deps": "error" } },
  {
    files: ["**/*.js"],
    rules: { "no-undef": "off" },
  },
);
