// The changed files, as the page names, orders and folds them.
import type { Schemas } from "../../api/types";

export type Status = "added" | "deleted" | "renamed" | "modified";

export interface File extends Readonly<Schemas["ChangedFile"]> {
  /** The new path, or the old one of a deleted file. */
  path: string;
  status: Status;
  /** Differs whenever the file's diff does. */
  version: string;
  /** Whether it has lines outside its hunks that can be fetched. */
  hasMoreLines: boolean;
  /** Why its lines are hidden until they are asked for. */
  foldedBecause?: string;
}

/** A file with more changed lines starts folded. */
const MAX_LINES_UNFOLDED = 1500;
const MAX_PATCH_LENGTH_UNFOLDED = 200_000;

const GENERATED =
  /(^|\/)(package-lock\.json|npm-shrinkwrap\.json|pnpm-lock\.yaml|go\.sum)$|\.(lock|min\.js|min\.css|js\.map|css\.map|pb\.go)$|_pb2\.py$/;

function foldReason(change: Schemas["ChangedFile"], path: string) {
  const lines = change.additions + change.deletions;
  if (!change.patch) return undefined;
  if (change.is_generated || GENERATED.test(path)) return "This file is generated.";
  if (lines > MAX_LINES_UNFOLDED || change.patch.length > MAX_PATCH_LENGTH_UNFOLDED) {
    return "This diff is large.";
  }
}

const linesShown = ({ additions, patch }: Schemas["ChangedFile"]) =>
  additions + (patch.match(/\n /g)?.length ?? 0);

function toFile(change: Schemas["ChangedFile"]): File {
  const [before, after] = [change.old, change.new];
  const path = (after ?? before)?.path ?? "";
  const kept = before?.path === path ? "modified" : "renamed";
  return {
    ...change,
    path,
    status: !before ? "added" : !after ? "deleted" : kept,
    version: [before, after].map((side) => `${side?.object.slice(0, 16)} ${side?.mode}`).join(),
    hasMoreLines: !!change.patch && !!after?.has_content && after.lines > linesShown(change),
    foldedBecause: foldReason(change, path),
  };
}

/** Sorts as a tree lists them: in each folder, its folders and then its files. */
function sortKey(path: string) {
  const mark = (name: string, index: number, all: string[]) =>
    `${index < all.length - 1 ? 0 : 1}${name.toLowerCase()}\0${name}`;
  return path.split("/").map(mark).join("\0");
}

export function toFiles(changes: Schemas["ChangedFile"][]): File[] {
  // Two repositories may be checked out under the same names, and a path must name one file.
  const byKey = new Map<string, File>();
  for (let file of changes.map(toFile)) {
    while (byKey.has(sortKey(file.path))) file = { ...file, path: `${file.path} (again)` };
    byKey.set(sortKey(file.path), file);
  }
  return [...byKey.keys()].sort().map((key) => byKey.get(key)!);
}

const fold = (text: string) => text.normalize("NFKC").toLowerCase();

/** Whether a file's paths have every word of the filter. */
export function matcher(filter: string) {
  const words = fold(filter).split(/\s+/).filter(Boolean);
  return (file: File) =>
    words.every((word) => fold(`${file.path} ${file.old?.path ?? ""}`).includes(word));
}

const MODES: Record<number, string> = {
  100644: "Regular file",
  100755: "Executable",
  120000: "Symbolic link",
  160000: "Submodule",
};

/** What kind of file it is, if that is unusual or has changed. */
export function describeMode(file: File) {
  const [before, after] = [file.old, file.new].map((side) => side && MODES[Number(side.mode)]);
  if (before && after && before !== after) return `${before} → ${after.toLowerCase()}`;
  const mode = after ?? before;
  const isUsual = mode === MODES[100644] || (mode === MODES[100755] && before);
  return isUsual ? undefined : (mode ?? undefined);
}

/** Characters that are invisible, or that reorder the text around them. */
// eslint-disable-next-line no-control-regex
const HIDDEN = /[\0-\x08\x0a-\x1f\x7f-\x9f\u200b\u2028-\u202e\u2066-\u2069\ufeff]/g;

/** Spells out what could make code or a name read differently from how it acts. */
export const reveal = (text: string) =>
  text.replace(
    HIDDEN,
    (it) => `<U+${it.charCodeAt(0).toString(16).toUpperCase().padStart(4, "0")}>`,
  );

/** Such as "1 file" or "3,000 files". */
export const count = (number: number, noun: string) =>
  `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
