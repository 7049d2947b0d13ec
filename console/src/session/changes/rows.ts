// Lays the whole diff out as one list of rows, of which only those near the view are rendered.
import { imageType } from "../files/content";
import { covers, type Placed, sideOf } from "./anchor";
import type { File } from "./files";
import { hunkHeader, isNext, isOn, isWithin, type Line, type Range } from "./lines";

export interface LinesRow {
  type: "lines";
  file: File;
  /** All of the file's lines. */
  lines: Line[];
  /** In the unified view, the one line is on the sides that have it. */
  old?: Line;
  new?: Line;
  isCommented: { old: boolean; new: boolean };
}

export interface GapRow {
  type: "gap";
  file: File;
  /** The header of the hunk below. The gap at the end of a file has none. */
  header?: string;
  /** The old numbers of the lines that can be shown. */
  hidden?: Range;
}

/** A key stays the same when other parts of the diff change. */
export type Row = { key: string } & (
  | LinesRow
  | GapRow
  | { type: "notices"; file?: undefined }
  | { type: "header"; file: File; isOpen: boolean }
  | { type: "image" | "summary"; file: File }
  | { type: "comment"; file?: File; comment: Placed; isByItsCode: boolean }
);

export interface Layout {
  files: File[];
  comments: Placed[];
  isSplit: boolean;
  hasNotices: boolean;
  isOpen: (file: File) => boolean;
  /** Whether a large or generated file has been asked for. */
  isUnfolded: (file: File) => boolean;
  linesOf: (file: File) => Line[];
  /** The old numbers of the extra lines to show, by path. Later turns do not change those. */
  expanded: Map<string, Range[]>;
}

export const headerKey = (path: string) => `header\0${path}`;
export const commentKey = (id: string) => `comment\0${id}`;

const commentRow = (comment: Placed, isByItsCode = false): Row => ({
  type: "comment",
  key: commentKey(comment.id),
  file: comment.file,
  comment,
  isByItsCode,
});

/** Splits the lines that are shown wherever some are left out. */
function runsOf(lines: Line[]): Line[][] {
  const runs: Line[][] = [];
  lines.forEach((line, at) => {
    if (at > 0 && isNext(lines[at - 1]!, line)) runs.at(-1)!.push(line);
    else runs.push([line]);
  });
  return runs;
}

/** Returns the comments that it found no line for. */
function addLines(rows: Row[], file: File, comments: Placed[], layout: Layout): Placed[] {
  const lines = layout.linesOf(file);
  const expanded = layout.expanded.get(file.path) ?? [];
  const isCommented = (line?: Line) => !!line && comments.some((it) => covers(it.ranges, line));
  const isShown = (line: Line) =>
    !line.isExtra || expanded.some((range) => isWithin(line.old, range)) || isCommented(line);
  const addGap = (start: number, end: number, header?: string) => {
    const hidden = start <= end && file.hasMoreLines ? ([start, end] as Range) : undefined;
    const key = `gap\0${file.path}\0${header ? end : "end"}`;
    if (header || hidden) rows.push({ type: "gap", key, file, header, hidden });
  };
  let waiting = comments;
  let nextOld = 1;
  let additions = 0;
  for (const run of runsOf(lines.filter(isShown))) {
    addGap(nextOld, run[0]!.old - 1, hunkHeader(run));
    for (const line of run) {
      nextOld = line.old + Number(isOn(line, "old"));
      additions = line.kind === "added" ? additions + 1 : 0;
      if (layout.isSplit && line.kind === "added" && line.partner) continue;
      const old = isOn(line, "old") ? line : undefined;
      const sides = {
        old,
        new: isOn(line, "new") ? line : layout.isSplit ? line.partner : undefined,
      };
      const key = (line.key ??= `line\0${file.path}\0${line.old}\0${additions}`);
      const marks = { old: isCommented(old), new: isCommented(sides.new) };
      rows.push({ type: "lines", key, file, lines, ...sides, isCommented: marks });
      if (waiting.length === 0) continue;
      const endsHere = ({ ranges }: Placed) => {
        const side = sideOf(ranges!);
        return sides[side]?.[side] === ranges![side]![1];
      };
      rows.push(...waiting.filter(endsHere).map((comment) => commentRow(comment, true)));
      waiting = waiting.filter((comment) => !endsHere(comment));
    }
  }
  addGap(nextOld, file.old?.lines ?? 0);
  return waiting;
}

function addFile(rows: Row[], file: File, comments: Placed[], layout: Layout) {
  const isOpen = layout.isOpen(file);
  rows.push({ type: "header", key: headerKey(file.path), file, isOpen });
  const top = rows.length;
  // No comment is ever hidden. One that has no line to stand by goes under the header.
  let apart = comments;
  if (isOpen) {
    const hasImage = imageType(file.path) && (file.old?.has_content || file.new?.has_content);
    if (hasImage) rows.push({ type: "image", key: `image\0${file.path}`, file });
    if (file.patch && (!file.foldedBecause || comments.length > 0 || layout.isUnfolded(file))) {
      const placed = comments.filter((comment) => comment.ranges);
      const missed = addLines(rows, file, placed, layout);
      apart = comments.filter((comment) => !comment.ranges || missed.includes(comment));
    } else if (file.patch || !hasImage) {
      rows.push({ type: "summary", key: `summary\0${file.path}`, file });
    }
  }
  if (apart.length > 0) rows.splice(top, 0, ...apart.map((comment) => commentRow(comment)));
}

export function layOut(layout: Layout): Row[] {
  const rows: Row[] = layout.hasNotices ? [{ type: "notices", key: "notices" }] : [];
  const commentsIn = (file?: File) => layout.comments.filter((comment) => comment.file === file);
  rows.push(...commentsIn(undefined).map((comment) => commentRow(comment)));
  for (const file of layout.files) addFile(rows, file, commentsIn(file), layout);
  return rows;
}

/** What is needed to find a row again in another layout. */
export function bookmarkOf(row: Row) {
  const line = row.type === "lines" ? (row.old ?? row.new) : undefined;
  return { key: row.key, path: row.file?.path, text: line?.text, number: line?.new ?? 0 };
}

export type Bookmark = ReturnType<typeof bookmarkOf>;

/** The same row, or else the nearest line with the same code, or else a row close to it. */
export function findRow(rows: Row[], { key, path, text, number }: Bookmark): number {
  let [best, leastCost] = [-1, Infinity];
  rows.forEach((row, index) => {
    if (row.key !== key && (path === undefined || row.file?.path !== path)) return;
    let cost = row.key === key ? 0 : row.type === "header" ? 3e9 : Infinity;
    if (row.type === "lines" && text !== undefined) {
      const distance = row.key === key ? 0 : 1 + Math.abs((row.new ?? row.old)!.new - number);
      cost = distance + (row.old?.text === text || row.new?.text === text ? 0 : 100);
    }
    if (cost < leastCost) [best, leastCost] = [index, cost];
  });
  return best;
}
