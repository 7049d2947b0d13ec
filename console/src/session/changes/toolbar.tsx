// The bar above the diff.
import {
  ChevronsDownUp,
  ChevronsUpDown,
  Columns2,
  Download,
  ListTree,
  RefreshCw,
  X,
} from "lucide-react";
import { useMemo } from "react";
import { saveFile } from "../../ui/save-file";
import { api } from "../../api/client";
import { Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { type Children, Spinner } from "../../ui/layout";
import { Menu } from "../../ui/menu";
import { Counts } from "./file-rows";
import { count } from "./files";
import type { ReviewState } from "./use-review";

async function downloadPatch(id: string) {
  const response = await api.getRaw("/v1/sessions/{id}/diff", { path: { id } });
  saveFile(await response.blob(), `${id}.patch`);
}

interface Props extends Children {
  state: ReviewState;
  hasTree: boolean;
  toggleTree: () => void;
  /** Absent if there is no room for the split view. */
  toggleSplit?: () => void;
}

export function Toolbar({ state, hasTree, toggleTree, toggleSplit, children }: Props) {
  const { changes, shown, filter, setFilter, actions } = state;
  const { files } = changes;
  const totals = useMemo(() => {
    const sum = (key: "additions" | "deletions") => shown.reduce((all, it) => all + it[key], 0);
    const viewed = shown.filter(actions.isViewed).length;
    return { additions: sum("additions"), deletions: sum("deletions"), viewed };
  }, [shown, actions]);
  const hasFiles = files.length > 0;
  const items = [
    { title: "Refresh the changes", icon: RefreshCw, run: changes.refresh },
    hasFiles && {
      title: "Fold all files",
      icon: ChevronsDownUp,
      run: () => actions.setOpen(files, false),
    },
    hasFiles && {
      title: "Unfold all files",
      icon: ChevronsUpDown,
      run: () => actions.setOpen(files, true),
    },
    hasFiles && {
      title: "Download the patch",
      icon: Download,
      run: () => downloadPatch(actions.id),
    },
  ];
  useCommands([
    ...items.map((item) => item && { group: "Review", title: item.title, run: item.run }),
    hasFiles &&
      toggleSplit && {
        group: "Review",
        title: "Split or unified view",
        keys: "s",
        run: toggleSplit,
      },
  ]);
  return (
    <div className="review-toolbar">
      {hasFiles && (
        <>
          <Button
            kind="ghost"
            small
            icon={ListTree}
            label="File tree"
            aria-pressed={hasTree}
            onClick={toggleTree}
          />
          <span className="review-total">
            {filter && `${shown.length.toLocaleString("en")} of `}
            {count(files.length, "file")}
          </span>
          {filter && (
            <Button
              kind="ghost"
              small
              icon={X}
              label="Clear the filter"
              onClick={() => setFilter(null)}
            />
          )}
          <Counts {...totals} />
        </>
      )}
      <span className="review-progress truncate">
        {totals.viewed > 0 && `${totals.viewed.toLocaleString("en")} viewed`}
      </span>
      {hasFiles && changes.isUpdating && <Spinner />}
      {children}
      {hasFiles && toggleSplit && (
        <Button
          kind="ghost"
          small
          icon={Columns2}
          label="Split view"
          aria-pressed={actions.isSplit}
          onClick={toggleSplit}
        />
      )}
      <Menu label="More about the changes" items={items} />
    </div>
  );
}
