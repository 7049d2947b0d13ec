// Bundles src/ into dist/. dist/ is committed, so that building berth does not need Node.
import { build } from "esbuild";
import { existsSync, readdirSync, readFileSync, writeFileSync } from "node:fs";

/**
 * The server embeds dist/, so rewriting an unchanged file would make cargo rebuild it.
 *
 * @param {string} path
 * @param {string} text
 */
function writeIfChanged(path, text) {
  if (!existsSync(path) || readFileSync(path, "utf8") !== text) writeFileSync(path, text);
}

/** @param {string} dir A package's directory. */
function licenseNotice(dir) {
  const { name, version, license } = JSON.parse(readFileSync(`${dir}/package.json`, "utf8"));
  const file = readdirSync(dir).find((name) => /^(un)?licen[cs]e/i.test(name));
  const text = file ? readFileSync(`${dir}/${file}`, "utf8").trim() : "";
  return `${name} ${version} (${license})\n\n${text}\n`;
}

const { metafile, outputFiles } = await build({
  entryPoints: { console: "src/main.tsx" },
  outdir: "dist",
  bundle: true,
  minify: true,
  format: "esm",
  target: "es2022",
  metafile: true,
  write: false,
});
for (const { path, text } of outputFiles) writeIfChanged(path, text);
for (const name of ["index.html", "icon.svg"]) {
  writeIfChanged(`dist/${name}`, readFileSync(`src/${name}`, "utf8"));
}

const packageDirs = Object.keys(metafile.inputs).flatMap(
  (path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? [],
);
const notices = [...new Set(packageDirs)].sort().map(licenseNotice);
writeIfChanged("dist/LICENSES.txt", notices.join("\n\n"));
