// Bundles src/ into dist/, or into the folder that the first argument names. dist/ is committed, so
// that building berth does not need Node.
import { build } from "esbuild";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { xtermPlugin } from "./xterm-plugin.js";

/** @param {string} dir A package's directory. */
function licenseNotice(dir) {
  const { name, version, license } = JSON.parse(readFileSync(`${dir}/package.json`, "utf8"));
  const file = readdirSync(dir).find((name) => /^(un)?licen[cs]e/i.test(name));
  const text = file ? readFileSync(`${dir}/${file}`, "utf8").trim() : "";
  return `${name} ${version} (${license})\n\n${text}\n`;
}

const outdir = process.argv[2] ?? "dist";

const { metafile, outputFiles } = await build({
  entryPoints: { console: "src/main.tsx" },
  outdir,
  publicPath: "/assets",
  // The server lets browsers keep a file whose name starts with "part-" for ever.
  chunkNames: "part-[name]-[hash]",
  assetNames: "part-[name]-[hash]",
  loader: { ".woff2": "file" },
  plugins: [xtermPlugin],
  bundle: true,
  splitting: true,
  minify: true,
  format: "esm",
  target: "es2022",
  metafile: true,
  write: false,
});

const packageDirs = Object.values(metafile.outputs)
  .flatMap(({ inputs }) => Object.keys(inputs))
  .flatMap((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0] ?? []);
const notices = [...new Set(packageDirs)].sort().map(licenseNotice);

/** @type {Map<string, Uint8Array>} */
const files = new Map([
  ["LICENSES.txt", Buffer.from(notices.join("\n\n"))],
  ["index.html", readFileSync("src/index.html")],
  ["icon.svg", readFileSync("src/icon.svg")],
]);
for (const { path, contents } of outputFiles) {
  // console.css already has the styles of the parts that load on demand.
  if (!/^part-.*\.css$/.test(basename(path))) files.set(basename(path), contents);
}

mkdirSync(outdir, { recursive: true });
for (const name of readdirSync(outdir)) {
  if (name.startsWith("part-") && !files.has(name)) rmSync(join(outdir, name));
}
for (const [name, contents] of files) {
  const path = join(outdir, name);
  // The server embeds dist/, so rewriting an unchanged file would make cargo rebuild it.
  if (!existsSync(path) || !readFileSync(path).equals(contents)) writeFileSync(path, contents);
}
