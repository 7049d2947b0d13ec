// Makes xterm.js style its terminal in ways that the content security policy allows. It has no
// option for that, so its two other ways are rewritten as it is bundled.
import { readFileSync } from "node:fs";

/** Each has the number of places that it must match, so that an upgrade cannot miss one unseen. */
const REWRITES = [
  // src/session/terminal/adopted-style.ts defines this element.
  { from: /createElement\("style"\)/g, to: 'createElement("adopted-style")', count: 3 },
  { from: /\.setAttribute\("style",(`[^`]*`)\)/g, to: ".style.cssText=$1", count: 1 },
];

/** @type {import("esbuild").Plugin} */
export const xtermPlugin = {
  name: "xterm",
  setup(build) {
    build.onLoad({ filter: /@xterm\/xterm\/lib\/xterm\.mjs$/ }, ({ path }) => {
      let contents = readFileSync(path, "utf8");
      for (const { from, to, count } of REWRITES) {
        const found = contents.match(from)?.length ?? 0;
        if (found !== count) throw new Error(`xterm.js has ${from} ${found} times, not ${count}`);
        contents = contents.replace(from, to);
      }
      return { contents };
    });
  },
};
