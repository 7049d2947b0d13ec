// The file tree, as a flat list.
import type { File } from "./files";

export interface Node {
  /** A folder's ends with a slash. */
  path: string;
  name: string;
  depth: number;
  /** Absent for a folder. */
  file?: File;
}

/** `files` are in the tree's order. A folder that has only one folder is joined with it. */
export function treeOf(files: File[], closed: Set<string>): Node[] {
  const nodes: Node[] = [];
  const add = (from: number, to: number, parent: string, depth: number) => {
    const folderIn = (at: number, parent: string) =>
      files[at]!.path.slice(0, files[at]!.path.indexOf("/", parent.length) + 1);
    for (let start = from, end = from + 1; start < to; start = end++) {
      const file = files[start]!;
      let path = folderIn(start, parent);
      if (!path) {
        nodes.push({ path: file.path, name: file.path.slice(parent.length), depth, file });
        continue;
      }
      while (end < to && files[end]!.path.startsWith(path)) end++;
      while (folderIn(start, path) && folderIn(start, path) === folderIn(end - 1, path)) {
        path = folderIn(start, path);
      }
      nodes.push({ path, name: path.slice(parent.length, -1), depth });
      if (!closed.has(path)) add(start, end, path, depth + 1);
    }
  };
  add(0, files.length, "", 0);
  return nodes;
}
