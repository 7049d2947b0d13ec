// Moving through the diff by file, change and comment, and the keys for that.
import { useCommands } from "../../ui/commands";
import { WHOLE_FILE } from "./file-rows";
import { headerKey, type Row } from "./rows";
import type { ReviewState } from "./use-review";
import type { Scroller } from "./use-scroller";

const isChange = (row?: Row) => row?.type === "lines" && (row.old ?? row.new)!.kind !== "same";

export function useNavigation({ rows, shown, comments, actions }: ReviewState, scroller: Scroller) {
  const { current, focus } = scroller;
  const file = (rows[current] ?? rows[0])?.file ?? shown[0];
  const next = (step: number, isWanted: (row: Row, index: number) => boolean) =>
    step > 0
      ? rows.find((row, index) => index > current && isWanted(row, index))
      : rows.findLast((row, index) => index < current && isWanted(row, index));

  const goToFile = (path: string) => focus(headerKey(path), { isAtTop: true });
  const stepFile = (step: number) => {
    const row = next(step, (row) => row.type === "header");
    if (row) focus(row.key, { isAtTop: true });
  };
  const stepChange = (step: number) => {
    const row = next(step, (row, index) => isChange(row) && !isChange(rows[index - 1]));
    if (row) focus(row.key, { stop: "new" });
  };
  const stepComment = (step: number) => {
    const isComment = (row: Row) => row.type === "comment";
    const row =
      next(step, isComment) ?? (step > 0 ? rows.find(isComment) : rows.findLast(isComment));
    if (row) focus(row.key);
  };
  const toggleViewed = () => {
    const isViewed = !actions.isViewed(file!);
    actions.setViewed(file!, isViewed);
    const unseen = shown.slice(shown.indexOf(file!) + 1).find((it) => !actions.isViewed(it));
    goToFile(((isViewed && unseen) || file!).path);
  };
  const toggleWholeFile = () => {
    if (actions.isExpanded(file!)) actions.contract(file!);
    else if (file!.hasMoreLines) return actions.expand(file!, WHOLE_FILE);
  };
  const command = (title: string, keys: string, run: () => unknown) =>
    file && { group: "Review", title, keys, run };
  useCommands([
    command("Next file", "n", () => stepFile(1)),
    command("Previous file", "p", () => stepFile(-1)),
    command("Next change", "shift+n", () => stepChange(1)),
    command("Previous change", "shift+p", () => stepChange(-1)),
    command("Mark the file as viewed, or not", "v", toggleViewed),
    command("Show the whole file, or only its changes", "shift+v", toggleWholeFile),
    comments.length > 0 && command("Next comment", "shift+c", () => stepComment(1)),
  ]);
  return { file, goToFile, stepComment };
}
