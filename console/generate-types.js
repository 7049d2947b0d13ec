// Generates src/api/schema.d.ts from openapi.json. With --check, fails if that file is out of date.
import { readFileSync, writeFileSync } from "node:fs";
import openapiTS, { astToString } from "openapi-typescript";

const OUTPUT = "src/api/schema.d.ts";
const HEADER = "// Generated from openapi.json by scripts/generate. Do not edit.\n\n";

const document = JSON.parse(readFileSync("openapi.json", "utf8"));

/**
 * Replaces each reference to a schema that has defaults with a copy of that schema.
 *
 * A field with a default is always present in a response, but optional in a request.
 * openapi-typescript makes that distinction only for schemas that are inline in a request body.
 *
 * @param {unknown} node
 * @returns {unknown}
 */
function inlineDefaults(node) {
  return JSON.parse(JSON.stringify(node), (_, value) => {
    if (!value?.$ref) return value;
    const schema = inlineDefaults(document.components.schemas[value.$ref.split("/").at(-1)]);
    return JSON.stringify(schema).includes('"default":') ? schema : value;
  });
}

for (const operation of Object.values(document.paths).flatMap(Object.values)) {
  operation.requestBody &&= inlineDefaults(operation.requestBody);
}
const types = HEADER + astToString(await openapiTS(document, { emptyObjectsUnknown: true }));

if (!process.argv.includes("--check")) {
  writeFileSync(OUTPUT, types);
} else if (readFileSync(OUTPUT, "utf8") !== types) {
  console.error(`console/${OUTPUT} does not match console/openapi.json. Run: scripts/generate`);
  process.exit(1);
}
