import { parsePatch, type StructuredPatchHunk } from "diff";

export interface Change {
  type: "insert" | "delete" | "normal";
  /** In the old file for a removed line, else in the new one. */
  number: number;
  content: string;
}

export interface File {
  name: string;
  /** Set if the file was renamed. */
  formerName?: string;
  hunks: { header: string; changes: Change[] }[];
}

function numbered({ oldStart, newStart, lines }: StructuredPatchHunk): Change[] {
  let [old, now] = [oldStart, newStart];
  return lines.flatMap((line): Change[] => {
    const content = line.slice(1);
    switch (line[0]) {
      case "\\":
        return [];
      case "-":
        return [{ type: "delete", number: old++, content }];
      case "+":
        return [{ type: "insert", number: now++, content }];
      default:
        old++;
        return [{ type: "normal", number: now++, content }];
    }
  });
}

/** The files of git's diff, with a number for each line. */
export function filesOf(patch: string): File[] {
  const bare = (name = "") => name.replace(/^[ab]\//, "");
  return parsePatch(patch)
    .filter((file) => file.isGit)
    .map((file) => ({
      name: bare(file.isDelete ? file.oldFileName : file.newFileName),
      formerName: file.isRename ? bare(file.oldFileName) : undefined,
      hunks: file.hunks.map((hunk) => ({
        header: `@@ -${hunk.oldStart},${hunk.oldLines} +${hunk.newStart},${hunk.newLines} @@`,
        changes: numbered(hunk),
      })),
    }));
}
