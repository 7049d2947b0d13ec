// The entries of one folder, with a filter.
import { useVirtualizer } from "@tanstack/react-virtual";
import { File, FileQuestion, Folder as FolderIcon } from "lucide-react";
import { type FormEvent, useRef, useState } from "react";
import type { Schemas } from "../../api/types";
import { age, size } from "../../format";
import { Empty } from "../../ui/layout";
import { join, readable } from "./content";

const ROW_HEIGHT = 32;
const ICONS = { folder: FolderIcon, file: File, other: FileQuestion };

export interface Place {
  path: string;
  /** Absent for a typed path, which may be either. */
  kind?: "folder" | "file";
}

interface Props {
  listing: Schemas["Listing"];
  open: (place: Place) => void;
}

export function Folder({ listing: { path, entries, total }, open }: Props) {
  const [filter, setFilter] = useState("");
  const scroller = useRef<HTMLDivElement>(null);
  const isPath = filter.includes("/");
  const shown = entries.filter(({ name }) => name.toLowerCase().includes(filter.toLowerCase()));
  const rows = useVirtualizer({
    count: shown.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 20,
  });
  const openEntry = ({ name, kind }: Schemas["FileEntry"]) =>
    kind !== "other" && open({ path: join(path, name), kind });
  const onSubmit = (event: FormEvent) => {
    event.preventDefault();
    const best = shown.find(({ name }) => name === filter) ?? shown[0];
    if (best) openEntry(best);
    else if (filter) open({ path: filter.startsWith("/") ? filter : join(path, filter) });
  };
  return (
    <>
      <form className="files-filter" onSubmit={onSubmit}>
        <input
          aria-label="Filter, or go to a path"
          placeholder="Filter, or go to a path"
          autoCapitalize="off"
          spellCheck={false}
          value={filter}
          onChange={(event) => setFilter(event.target.value)}
        />
      </form>
      <div className="files-scroll" ref={scroller}>
        {!shown.length && (
          <Empty>
            {isPath
              ? "Press Enter to go there."
              : filter
                ? "No name matches."
                : "This folder is empty."}
          </Empty>
        )}
        <ul className="files-list" style={{ height: rows.getTotalSize() }}>
          {rows.getVirtualItems().map(({ index, start }) => {
            const entry = shown[index]!;
            const Icon = ICONS[entry.kind];
            return (
              <li key={entry.name} style={{ top: start, height: ROW_HEIGHT }}>
                <button
                  type="button"
                  disabled={entry.kind === "other"}
                  data-kind={entry.kind}
                  onClick={(event) => event.detail < 2 && openEntry(entry)}
                >
                  <Icon aria-hidden />
                  <span className="truncate">
                    {readable(entry.name)}
                    {entry.link && <span className="muted"> → {readable(entry.link)}</span>}
                  </span>
                </button>
                <small>{entry.kind === "file" && fileSize(entry.size)}</small>
                <small className="files-age">{entry.modified_at && age(entry.modified_at)}</small>
              </li>
            );
          })}
        </ul>
      </div>
      {total > entries.length && (
        <p className="files-note">
          Showing {entries.length.toLocaleString()} of {total.toLocaleString()} entries. To open
          another, type its whole name.
        </p>
      )}
    </>
  );
}

export const fileSize = (bytes: number) => (bytes < 1024 ? `${bytes} B` : size(bytes));
