// Builds changed files for tests, as the server would send them.
import { structuredPatch } from "diff";
import { hash } from "./follow";
import { type File, toFiles } from "./files";
import { linesOf } from "./lines";

const joined = (lines: string[] | null) => (lines ?? []).map((line) => `${line}\n`).join("");

/** `null` stands for a side that has no file. All of the file's lines are known. */
export function changed(
  before: string[] | null,
  after: string[] | null,
  path = "a.js",
  from = path,
) {
  const { hunks } = structuredPatch("", "", joined(before), joined(after), "", "", { context: 3 });
  const place = (start: number, length: number) => `${length ? start : start - 1},${length}`;
  const lines = hunks.flatMap((hunk) => [
    `@@ -${place(hunk.oldStart, hunk.oldLines)} +${place(hunk.newStart, hunk.newLines)} @@`,
    ...hunk.lines,
  ]);
  const version = (lines: string[] | null, path: string) =>
    lines && {
      path,
      mode: "100644",
      object: hash(`<${joined(lines)}>`),
      bytes: 1,
      lines: lines.length,
      has_content: true,
    };
  const file: File = toFiles([
    {
      old: version(before, from),
      new: version(after, path),
      format: "text",
      is_generated: false,
      additions: lines.filter((line) => line[0] === "+").length,
      deletions: lines.filter((line) => line[0] === "-").length,
      patch: joined(lines),
    },
  ])[0]!;
  linesOf(file, joined(after));
  return file;
}

/** Returns a function that gives a whole number below its argument. */
export function seeded(seed: number) {
  return (limit: number) => {
    seed = (Math.imul(seed, 1664525) + 1013904223) >>> 0;
    return Math.floor((seed / 2 ** 32) * limit);
  };
}

export const numbered = (length: number) =>
  Array.from({ length }, (_, at) => `line number ${at + 1}`);
