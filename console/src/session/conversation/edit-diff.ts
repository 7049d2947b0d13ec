// The lines that a tool's edit removes and adds.
import { diffArrays } from "diff";
import { listOf, textOf } from "./input";

export interface DiffLine {
  sign: " " | "-" | "+";
  text: string;
}

/** Texts that differ in more lines than this are shown as one replaced by the other. */
const MAX_EDIT_LENGTH = 500;

/** Stands between two edits of one file. */
const GAP: DiffLine = { sign: " ", text: "⋯" };

const linesOf = (text: string) => (text ? text.replace(/\r?\n$/, "").split(/\r?\n/) : []);

function compare(before: string, after: string): DiffLine[] {
  const [old, next] = [linesOf(before), linesOf(after)];
  const parts = diffArrays(old, next, { maxEditLength: MAX_EDIT_LENGTH }) ?? [
    { value: old, removed: true, added: false },
    { value: next, removed: false, added: true },
  ];
  return parts.flatMap(({ value, added, removed }) =>
    value.map((text): DiffLine => ({ sign: added ? "+" : removed ? "-" : " ", text })),
  );
}

export function editLines(input: unknown): DiffLine[] {
  const edits = listOf(input, "edits");
  return (edits.length > 0 ? edits : [input]).flatMap((edit, index) => [
    ...(index > 0 ? [GAP] : []),
    ...compare(
      textOf(edit, "old_string"),
      textOf(edit, "new_string") || textOf(edit, "content") || textOf(edit, "new_source"),
    ),
  ]);
}
