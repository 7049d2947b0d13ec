// The numbered lines of a file's diff.
import type { File } from "./files";

export type Side = "old" | "new";

/** The first and the last line, counted from 1. */
export type Range = [start: number, end: number];

export interface Line {
  kind: "added" | "removed" | "same";
  /** Its place among the file's `Line`s. */
  index: number;
  /** Its number on each side. On a side that lacks it, the number of the next line. */
  old: number;
  new: number;
  /** Without its line ending. */
  text: string;
  ending: "LF" | "CRLF" | "none";
  /** The line that took its place, or whose place it took. */
  partner?: Line;
  /** Present on the first line of a hunk: the function that it is in, or nothing. */
  heading?: string;
  /** Its row's key, which is kept because a long list is laid out again for each comment. */
  key?: string;
  /** Whether it is outside the hunks. */
  isExtra?: boolean;
}

export const isOn = (line: Line, side: Side) =>
  line.kind !== (side === "old" ? "added" : "removed");

export const isWithin = (number: number, range?: Range) =>
  !!range && range[0] <= number && number <= range[1];

/** Whether no line lies between the two. */
export const isNext = (line: Line, next: Line) => next.old === line.old + Number(isOn(line, "old"));

const SIGNS = { added: "+", removed: "-", same: " " };
export const signOf = (line: Line) => SIGNS[line.kind];

/** A sandbox wrote the patch, and no file that has one has more lines than these digits count. */
const HEADER = /^@@ -(\d{1,7})(,\d+)? \+(\d{1,7})(,\d+)? @@ ?(.*)/s;

/** `content` is the whole new file. With it, the lines between the hunks are there too. */
function parse(patch: string, content?: string): Line[] {
  const lines: Line[] = [];
  const whole = content?.replace(/\n$/, "").split("\n") ?? [];
  const next = { old: 1, new: 1 };
  const add = (kind: Line["kind"], raw: string) => {
    const ending = raw.endsWith("\r") ? "CRLF" : "LF";
    const text = ending === "LF" ? raw : raw.slice(0, -1);
    const line: Line = { kind, index: lines.length, old: next.old, new: next.new, text, ending };
    if (kind !== "added") next.old++;
    if (kind !== "removed") next.new++;
    lines.push(line);
    return line;
  };
  const fillUpTo = (number: number) => {
    while (content && next.new < Math.min(number, whole.length + 1)) {
      add("same", whole[next.new - 1]!).isExtra = true;
    }
  };
  let heading: string | undefined;
  let removed: Line[] = [];
  let paired = 0;
  for (const raw of patch.split("\n")) {
    const header = raw[0] === "@" && HEADER.exec(raw);
    if (header) {
      // An empty range is named by the line above it.
      const first = (at: number) => Number(header[at]) + Number(header[at + 1] === ",0");
      fillUpTo(first(3));
      [next.old, next.new, heading] = [first(1), first(3), header[5]];
    } else if (raw[0] === "\\" && lines.length > 0) {
      lines.at(-1)!.ending = "none";
    } else if (raw) {
      const line = add(
        raw[0] === "+" ? "added" : raw[0] === "-" ? "removed" : "same",
        raw.slice(1),
      );
      [line.heading, heading] = [heading, undefined];
      if (line.kind === "removed") removed.push(line);
      else if (line.kind === "same") [removed, paired] = [[], 0];
      else if ((line.partner = removed[paired++])) line.partner.partner = line;
    }
  }
  fillUpTo(Infinity);
  return lines;
}

const parsed = new WeakMap<File, { content?: string; lines: Line[] }>();

/** The result keeps its identity, so that what is computed from it can be kept too. */
export function linesOf(file: File, content?: string): Line[] {
  let entry = parsed.get(file);
  if (!entry || (content !== undefined && entry.content === undefined)) {
    parsed.set(file, (entry = { content, lines: parse(file.patch, content) }));
  }
  return entry.lines;
}

/** Such as `@@ -0,0 +1,5 @@`, for lines that follow each other. */
export function hunkHeader(run: Line[]): string {
  const place = (side: Side) => {
    const [start, length] = [run[0]![side], run.filter((line) => isOn(line, side)).length];
    return length === 1 ? start : `${length === 0 ? start - 1 : start},${length}`;
  };
  return `@@ -${place("old")} +${place("new")} @@ ${run[0]!.heading ?? ""}`.trimEnd();
}
