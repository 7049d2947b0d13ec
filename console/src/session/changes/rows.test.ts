import { expect, test, vi } from "vitest";
import { anchorTo } from "./anchor";
import { changedWords } from "./colours";
import { type File, matcher, reveal, toFiles } from "./files";
import { isOn, linesOf } from "./lines";
import { bookmarkOf, findRow, type Layout, layOut } from "./rows";
import { changed, numbered, seeded } from "./testing";
import { treeOf } from "./tree";

vi.setConfig({ testTimeout: 60_000 });

const rowsOf = (files: File[], options: Partial<Layout> = {}) =>
  layOut({
    ...{ files, comments: [], isSplit: false, hasNotices: false, linesOf, expanded: new Map() },
    ...{ isOpen: () => true, isUnfolded: () => false, ...options },
  });

const gapsOf = (...args: Parameters<typeof rowsOf>) =>
  rowsOf(...args).flatMap((row) => (row.type === "gap" ? [[row.header, row.hidden]] : []));

test("hunk headers are git's, and gaps name the hidden lines", () => {
  expect(gapsOf([changed(null, ["a", "b"])])).toEqual([["@@ -0,0 +1,2 @@", undefined]]);
  expect(gapsOf([changed(["a"], null)])).toEqual([["@@ -1 +0,0 @@", undefined]]);
  const file = changed(numbered(100), numbered(100).toSpliced(49, 1));
  expect(gapsOf([file])).toEqual([
    ["@@ -47,7 +47,6 @@", [1, 46]],
    [undefined, [54, 100]],
  ]);
  expect(gapsOf([file], { expanded: new Map([["a.js", [[40, Infinity]]]]) })).toEqual([
    ["@@ -40,61 +40,60 @@", [1, 39]],
  ]);
});

test("a whole file shows each line of both sides once, in either view", () => {
  for (let seed = 0; seed < 200; seed++) {
    const random = seeded(seed);
    const old = numbered(1 + random(60));
    const now = ["edited", ...old];
    for (let edits = random(5); edits > 0; edits--) {
      now.splice(1 + random(now.length), random(4), ...Array<string>(random(4)).fill("@@ new"));
    }
    const expanded: Layout["expanded"] = new Map([["a.js", [[1, Infinity]]]]);
    const rows = rowsOf([changed(old, now)], { isSplit: seed % 2 === 0, expanded });
    expect(new Set(rows.map((row) => row.key)).size).toBe(rows.length);
    for (const [side, texts] of [
      ["old", old],
      ["new", now],
    ] as const) {
      const lines = rows.flatMap((row) => (row.type === "lines" && row[side]) || []);
      expect(lines.map((line) => [line[side], line.text])).toEqual(
        texts.map((text, at) => [at + 1, text]),
      );
    }
  }
});

test("line endings are kept apart from the text", () => {
  const patch = "@@ -1,2 +1,2 @@\n-a\r\n-b\n+a\n+b\n\\ No newline at end of file\n";
  const lines = linesOf({ ...changed([], []), patch });
  expect(lines.map((line) => `${line.text} ${line.ending}`)).toEqual([
    "a CRLF",
    "b LF",
    "a LF",
    "b none",
  ]);
});

test("no comment is hidden by a gap, a fold or the loss of its file", () => {
  const file = changed(numbered(100), numbered(100).with(0, "edited"));
  const lines = linesOf(file).filter((line) => isOn(line, "new") && line.new === 80);
  const anchor = anchorTo([file], file, lines);
  const comments = [
    { id: "placed", anchor, file, ranges: anchor.ranges },
    { id: "gone", anchor, file },
    { id: "lost", anchor },
  ];
  const shown = (isOpen: boolean) =>
    rowsOf([file], { comments, isOpen: () => isOpen }).flatMap((row) =>
      row.type === "comment" ? `${row.comment.id} ${row.isByItsCode}` : [],
    );
  expect(shown(true)).toEqual(["lost false", "gone false", "placed true"]);
  expect(shown(false)).toEqual(["lost false", "placed false", "gone false"]);
});

test("the place is found again after lines are added above it", () => {
  const bookmark = bookmarkOf(rowsOf([changed(null, numbered(50))])[30]!);
  expect(findRow(rowsOf([changed(null, ["a", "b", ...numbered(50)])]), bookmark)).toBe(32);
});

test("only the words that changed are marked, unless the lines are unrelated", () => {
  expect(changedWords("wait(500, now)", "wait(5000, now)")).toEqual([[[5, 8]], [[5, 9]]]);
  expect(changedWords("return total;", "const items = [];")).toEqual([[], []]);
});

test("the tree joins lone folders, and has room for a submodule and its files", () => {
  const paths = ["z", "lib", "lib/a", "src/deep/er/b", "src/deep/er/A", "SRC/c"];
  const files = toFiles(paths.map((path) => changed(null, ["x"], path)));
  expect(treeOf(files, new Set(["SRC/"])).map(({ depth, name }) => `${depth} ${name}`)).toEqual([
    ...["0 lib", "1 a", "0 SRC", "0 src/deep/er", "1 A", "1 b", "0 lib", "0 z"],
  ]);
});

test("the filter ignores case and composition, and hidden characters are spelled out", () => {
  expect(matcher("CAFÉ docs")(changed(null, [], "docs/cafe\u0301.md"))).toBe(true);
  expect(reveal("a\u202eb\tc")).toBe("a<U+202E>b\tc");
});
