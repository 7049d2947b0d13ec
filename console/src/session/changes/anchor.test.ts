import { expect, test, vi } from "vitest";
import { anchorTo, hashesOf, place, sideOf } from "./anchor";
import type { File } from "./files";
import { isOn, isWithin, linesOf, type Range, type Side } from "./lines";
import { composeMessage } from "./message";
import { changed, numbered, seeded } from "./testing";

vi.setConfig({ testTimeout: 60_000 });

/** Comments on the first of `before`, and places the comment in `after`. */
function carry(before: File[], range: Range, after: File[], side: Side = "new") {
  const all = linesOf(before[0]!);
  const lines = all.filter((line) => isOn(line, side) && isWithin(line[side], range));
  const anchor = anchorTo(before, before[0]!, lines, side);
  const hashes = () => hashesOf(all, sideOf(anchor.ranges));
  return place({ id: "1", anchor }, { files: after, linesOf, hashes });
}

const carryLines = (before: string[], range: Range, after: string[]) =>
  carry([changed(null, before)], range, [changed(null, after)]).ranges?.new;

const body = ["  if (!user) {", "    return null;", "  }", "  return user.name;", "}", ""];
const functionNamed = (name: string | number) => [`function name${name}() {`, ...body];

test("among functions with equal bodies, a comment stays in its own or is gone", () => {
  for (let seed = 0; seed < 300; seed++) {
    const random = seeded(seed);
    const before = Array.from({ length: 2 + random(8) }, (_, name) => name);
    const [own, offset] = [random(before.length), 1 + random(4)];
    const length = 1 + random(2);
    const after = [...before];
    for (let edits = 1 + random(3); edits > 0; edits--) {
      const kind = random(3);
      const taken = kind === 0 ? [100 + edits] : after.splice(random(after.length), 1);
      if (kind < 2) after.splice(random(after.length + 1), 0, ...taken);
    }
    const rangeIn = (names: number[]) => {
      const start = names.indexOf(own) * 7 + offset + 1;
      return names.includes(own) ? ([start, start + length - 1] as Range) : undefined;
    };
    const [old, now] = [before, after].map((names) => names.flatMap(functionNamed));
    const found = carryLines(old!, rangeIn(before)!, now!);
    // A new function beside the neighbour of a deleted one may be the same one, renamed.
    const isRenamed = !after.includes(own) && found && after[Math.floor(found[0] / 7)]! >= 100;
    if (!isRenamed) expect(found, `seed ${seed}: ${own} in ${after}`).toEqual(rangeIn(after));
  }
});

test("edits elsewhere never move a comment off its lines, and an edit in them ends it", () => {
  for (let seed = 0; seed < 300; seed++) {
    const random = seeded(seed);
    const line = () => ({ text: ["}", "", "return null;"][random(7)] ?? `call(${random(1e9)});` });
    const before = Array.from({ length: 20 + random(80) }, line);
    const start = random(before.length - 3);
    const own = before.slice(start, start + 1 + random(3));
    if (own.every(({ text }) => !text.startsWith("call"))) own[0]!.text = "the commented line";
    const after = [...before];
    for (let edits = 1 + random(6); edits > 0; edits--) {
      after.splice(random(after.length), random(4), ...Array.from({ length: random(4) }, line));
    }
    const texts = (lines: typeof before) => lines.map(({ text }) => text);
    const found = carryLines(texts(before), [start + 1, start + own.length], texts(after));
    const at = after.indexOf(own[0]!);
    if (at >= 0 && own.every((it, offset) => after[at + offset] === it)) {
      expect(found, `seed ${seed}`).toEqual([at + 1, at + own.length]);
    } else if (found) {
      expect(texts(after.slice(found[0] - 1, found[1])), `seed ${seed}`).toEqual(texts(own));
    }
  }
});

test("a comment on a deleted line does not pass to its twin", () => {
  const before = ["a", "b"].flatMap(functionNamed);
  expect(carryLines(before, [3, 3], before.toSpliced(2, 1))).toBeUndefined();
  expect(carryLines(before, [10, 10], before.toSpliced(2, 1))).toEqual([9, 9]);
});

test("in a file of equal lines, a comment moves with an edit above it", () => {
  const before = Array<string>(500).fill("0,");
  expect(carryLines(before, [300, 300], ["new", ...before])).toEqual([301, 301]);
  expect(carryLines(before, [300, 300], [...before, "new"])).toEqual([300, 300]);
});

test("a comment follows code that is indented or moved far away", () => {
  const before = numbered(100);
  expect(carryLines(before, [2, 2], [...before.toSpliced(1, 1), "    line number 2"])).toEqual([
    100, 100,
  ]);
});

test("a comment follows a rename, but not into a file that had the same code already", () => {
  const [base, edited] = [numbered(30), numbered(30).with(9, "edited")];
  const renamed = changed(base, ["top", ...edited], "b.js", "a.js");
  expect(carry([changed(base, edited)], [10, 10], [renamed])).toMatchObject({
    file: renamed,
    ranges: { new: [11, 11] },
  });
  const [made, copy] = [changed(null, base), changed(null, base, "b.js")];
  expect(carry([made], [5, 6], [copy]).file).toBe(copy);
  expect(carry([made, copy], [5, 6], [copy]).file).toBeUndefined();
});

test("a comment on removed lines lasts until they are restored", () => {
  const base = numbered(30);
  const before = [changed(base, base.toSpliced(9, 2))];
  const later = changed(base, ["top", ...base.toSpliced(9, 2)]);
  expect(carry(before, [10, 11], [later], "old").ranges).toEqual({ old: [10, 11] });
  expect(carry(before, [10, 11], [changed(base, ["top", ...base])], "old").ranges).toBeUndefined();
});

test("the message has the current numbers, and code cannot end its own block", () => {
  const code = ["# Title of the page", "```", "text"];
  const moved = carry(
    [changed(null, code, "a.md")],
    [1, 2],
    [changed(null, ["", ...code], "a.md")],
  );
  expect(composeMessage([moved], { 1: " Shorter \n" })).toBe(
    "Please address this comment on your changes.\n\n" +
      "`a.md`, lines 2–3:\n````diff\n+# Title of the page\n+```\n````\nShorter",
  );
});
