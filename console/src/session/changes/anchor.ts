// What a comment is about, and where that is in the current diff.
//
// An anchor never changes when the diff does. Its place is worked out from the file as it was when
// the comment was made, so errors cannot add up, and code that comes back is found again.
import type { File } from "./files";
import { follow, hash, type Hashes } from "./follow";
import { isOn, isWithin, type Line, type Range, type Side, signOf } from "./lines";

export type Ranges = Partial<Record<Side, Range>>;

export interface Anchor {
  path: string;
  /** The file's path before the session, which a rename keeps. */
  origin?: string;
  objects: Partial<Record<Side, string>>;
  ranges: Ranges;
  /** The lines, each after its sign. */
  quote: string[];
  /** The other files that had this code already. It has not moved to one of those. */
  lookalikes: string[];
}

export interface Comment {
  id: string;
  anchor: Anchor;
}

/** A comment in the current diff. It has no `ranges` if its code is gone. */
export interface Placed extends Comment {
  file?: File;
  ranges?: Ranges;
}

/** The side whose code a comment follows. */
export const sideOf = (ranges: Ranges): Side => (ranges.new ? "new" : "old");

/** The name under which the hashes of the comment's file are stored. */
export const objectOf = (anchor: Anchor) => anchor.objects[sideOf(anchor.ranges)] ?? "";

const hashed = { old: new WeakMap<Line[], Hashes>(), new: new WeakMap<Line[], Hashes>() };

export function hashesOf(lines: Line[], side: Side): Hashes {
  if (!hashed[side].has(lines)) {
    const hashes: Hashes = [];
    for (const line of lines) if (isOn(line, side)) hashes[line[side] - 1] = hash(line.text);
    hashed[side].set(
      lines,
      Array.from(hashes, (known) => known ?? ""),
    );
  }
  return hashed[side].get(lines)!;
}

export const covers = (ranges: Ranges | undefined, line: Line) =>
  !!ranges &&
  (line.kind === "removed" || !ranges.new
    ? isOn(line, "old") && isWithin(line.old, ranges.old)
    : isWithin(line.new, ranges.new));

/** The longest line of the code that the comment follows. */
function sample({ quote, ranges }: Pick<Anchor, "quote" | "ranges">) {
  const followed = quote.filter((line) => !ranges.new || line[0] !== "-");
  const longer = (one: string, other: string) => (other.length > one.length ? other : one);
  return followed.map((line) => line.slice(1).trim()).reduce(longer, "");
}

/** `column` is the half of a split view in which the lines were chosen. */
export function anchorTo(files: File[], file: File, lines: Line[], column?: Side): Anchor {
  const span = (side: Side, among: Line[]) =>
    among.length > 0 ? ([among[0]![side], among.at(-1)![side]] as Range) : undefined;
  const removed = lines.filter((line) => line.kind === "removed");
  const kept = lines.filter((line) => line.kind !== "removed");
  const ranges =
    column === "old" && removed.length > 0
      ? { old: span("old", lines) }
      : { old: span("old", removed), new: span("new", kept) };
  const quote = lines.map((line) => signOf(line) + line.text);
  const code = sample({ quote, ranges });
  return {
    path: file.path,
    origin: file.old?.path,
    objects: { old: file.old?.object, new: file.new?.object },
    ranges,
    quote,
    lookalikes: files
      .filter((other) => other !== file && !other.old && other.patch.includes(code))
      .map((other) => other.path),
  };
}

interface Sources {
  files: File[];
  linesOf: (file: File) => Line[];
  /** The hashes of a file as it was when a comment was made. */
  hashes: (object: string) => Hashes | undefined;
}

function rangesIn(file: File, anchor: Anchor, sources: Sources, isItsFile: boolean) {
  const side = sideOf(anchor.ranges);
  const lines = sources.linesOf(file);
  let range = anchor.ranges[side];
  if (file[side]?.object !== anchor.objects[side]) {
    const isDistinctive = isItsFile && /\w.{6,}\w/.test(sample(anchor));
    const before = sources.hashes(objectOf(anchor)) ?? [];
    range = follow(before, range!, hashesOf(lines, side), isDistinctive);
  }
  const old = side === "old" ? range : file.old?.object === anchor.objects.old && anchor.ranges.old;
  const isStillRemoved =
    old && lines.some((line) => line.kind === "removed" && isWithin(line.old, old));
  if (!range || (side === "old" && !isStillRemoved)) return undefined;
  return { old: isStillRemoved ? old : undefined, [side]: range } as Ranges;
}

/** The file that the comment was made in, under whatever name. */
export const fileOf = ({ path, origin }: Anchor, files: File[]) =>
  (origin !== undefined && files.find((file) => file.old?.path === origin)) ||
  files.find((file) => file.path === path);

export function place(comment: Comment, sources: Sources): Placed {
  const { anchor } = comment;
  const file = fileOf(anchor, sources.files);
  const ranges = file && rangesIn(file, anchor, sources, true);
  if (ranges || file?.new || !anchor.ranges.new) return { ...comment, file, ranges };
  // git sees no rename of a file that the session made, or that it has mostly rewritten.
  const code = sample(anchor);
  for (const other of sources.files) {
    const isCandidate =
      !other.old && other.patch.includes(code) && !anchor.lookalikes.includes(other.path);
    const ranges = isCandidate && rangesIn(other, anchor, sources, false);
    if (ranges) return { ...comment, file: other, ranges };
  }
  return { ...comment, file };
}
