// The diff itself.
import { Info } from "lucide-react";
import { type CSSProperties, useCallback, useMemo, useRef } from "react";
import { CommentBox } from "./comment-box";
import { Gap, Header, Summary } from "./file-rows";
import { Images } from "./images";
import { LineRow } from "./line-row";
import { commentKey, type Row } from "./rows";
import type { ReviewState } from "./use-review";
import type { Scroller } from "./use-scroller";
import { useSelection } from "./use-selection";

const Notices = ({ notices }: { notices: string[] }) => (
  <ul className="review-notices" aria-label="What is left out">
    {notices.map((notice, index) => (
      <li key={index}>
        <Info aria-hidden />
        <span>{notice}</span>
      </li>
    ))}
  </ul>
);

export function List({ state, scroller }: { state: ReviewState; scroller: Scroller }) {
  const { rows, shown, changes, actions } = state;
  const { virtualizer, items, sticky, focus } = scroller;
  const selection = useSelection(state, scroller);
  const latestRows = useRef(rows);
  latestRows.current = rows;
  const leaveComment = useCallback(
    (id: string) => {
      const rows = latestRows.current;
      const index = rows.findIndex((row) => row.key === commentKey(id));
      const isStop = (row: Row) => row.type === "lines" || row.type === "header";
      const row = rows.slice(0, index).findLast(isStop) ?? rows.find(isStop);
      if (row) focus(row.key, { stop: "new" });
    },
    [focus],
  );
  const digits = useMemo(() => {
    const longest = shown.reduce(
      (most, it) => Math.max(most, it.old?.lines ?? 0, it.new?.lines ?? 0),
      0,
    );
    return Math.max(3, String(longest).length);
  }, [shown]);

  const render = (row: Row, index: number) => {
    switch (row.type) {
      case "lines":
        return <LineRow row={row} selected={selection.selectedIn(index)} />;
      case "header":
        return <Header file={row.file} isOpen={row.isOpen} />;
      case "gap":
        return <Gap row={row} />;
      case "summary":
        return <Summary file={row.file} />;
      case "image":
        return <Images file={row.file} />;
      case "comment":
        return (
          <CommentBox comment={row.comment} isByItsCode={row.isByItsCode} onLeave={leaveComment} />
        );
      case "notices":
        return <Notices notices={changes.leftOut ?? []} />;
    }
  };
  return (
    <div
      className={actions.isSplit ? "review-list split" : "review-list"}
      role="group"
      aria-label="Diff"
      tabIndex={0}
      style={{ "--digits": digits } as CSSProperties}
      {...scroller.props}
      {...selection.props}
    >
      <div style={{ height: virtualizer.getTotalSize() }}>
        {items.map(({ key, index, start }) => (
          <div
            key={key}
            ref={virtualizer.measureElement}
            data-index={index}
            className={`review-row ${rows[index]!.type} ${index === sticky ? "sticky" : ""}`}
            style={{ top: index === sticky ? 0 : start }}
          >
            {render(rows[index]!, index)}
          </div>
        ))}
      </div>
    </div>
  );
}
