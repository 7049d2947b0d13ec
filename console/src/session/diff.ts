// Parses git's diff into files, hunks and numbered lines.
import { parsePatch, type StructuredPatchHunk } from "diff";

export interface Change {
  type: "insert" | "delete" | "normal";
  /** The line number: in the old file for a removed line, and otherwise in the new file. */
  number: number;
  content: string;
}

export interface File {
  name: string;
  /** Set if the file was renamed. */
  formerName?: string;
  hunks: { header: string; changes: Change[] }[];
}

function numberLines({ oldStart, newStart, lines }: StructuredPatchHunk): Change[] {
  let oldNumber = oldStart;
  let newNumber = newStart;
  return lines.flatMap((line): Change[] => {
    const content = line.slice(1);
    switch (line[0]) {
      case "\\":
        return [];
      case "-":
        return [{ type: "delete", number: oldNumber++, content }];
      case "+":
        return [{ type: "insert", number: newNumber++, content }];
      default:
        oldNumber++;
        return [{ type: "normal", number: newNumber++, content }];
    }
  });
}

export function parseDiff(patch: string): File[] {
  const withoutPrefix = (name = "") => name.replace(/^[ab]\//, "");
  return parsePatch(patch)
    .filter((file) => file.isGit)
    .map((file) => ({
      name: withoutPrefix(file.isDelete ? file.oldFileName : file.newFileName),
      formerName: file.isRename ? withoutPrefix(file.oldFileName) : undefined,
      hunks: file.hunks.map((hunk) => ({
        header: `@@ -${hunk.oldStart},${hunk.oldLines} +${hunk.newStart},${hunk.newLines} @@`,
        changes: numberLines(hunk),
      })),
    }));
}
