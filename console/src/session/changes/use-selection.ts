// Choosing the lines for a comment: by a click, a drag, a second tap or the keyboard.
import {
  type KeyboardEvent,
  type MouseEvent,
  type PointerEvent,
  useEffect,
  useRef,
  useState,
} from "react";
import { covers } from "./anchor";
import type { Line, Side } from "./lines";
import { commentKey, type Row } from "./rows";
import type { ReviewState } from "./use-review";
import { indexAt, type Scroller } from "./use-scroller";

interface Selection {
  /** The layout that the indexes belong to. */
  rows: Row[];
  from: number;
  to: number;
  column?: Side;
  isDragging?: boolean;
}

/** A drag this close to an edge scrolls. */
const EDGE = 48;

const lineIn = (row: Row | undefined, column?: Side) =>
  row?.type === "lines" ? (column ? row[column] : (row.new ?? row.old)) : undefined;

/** The farthest row toward `to` that one comment can reach. It cannot skip hidden lines. */
function reach(rows: Row[], from: number, to: number): number {
  const step = Math.sign(to - from);
  let last = from;
  for (let at = from; at !== to && ["lines", "comment"].includes(rows[at + step]?.type ?? "");) {
    at += step;
    if (rows[at]!.type === "lines") last = at;
  }
  return last;
}

function numbersAt(target: EventTarget) {
  const button = (target as Element).closest<HTMLElement>("button.review-numbers");
  const column = (button?.dataset.stop || undefined) as Side | undefined;
  return button && { index: indexAt(button), column };
}

export function useSelection({ rows, actions, comments }: ReviewState, scroller: Scroller) {
  const [state, setSelection] = useState<Selection>();
  const selection = state?.rows === rows ? state : undefined;
  /** The comment that was opened last. Shift and a click extend it. */
  const latest = useRef<{ id: string; key: string; column?: Side }>(null);
  const isTouch = useRef(false);

  const open = ({ from, to, column }: Omit<Selection, "rows">, replaced?: string) => {
    const chosen = rows.slice(Math.min(from, to), Math.max(from, to) + 1);
    const lines = chosen.flatMap((row): Line | [] => lineIn(row, column) ?? []);
    const file = rows[from]!.file!;
    const isOnTheseLines = ({ ranges, anchor }: (typeof comments)[number]) =>
      anchor.quote.length === lines.length && lines.every((line) => covers(ranges, line));
    const id =
      comments.find((comment) => comment.file === file && isOnTheseLines(comment))?.id ??
      actions.comment(file, lines, column, replaced);
    latest.current = { id, key: rows[from]!.key, column };
    setSelection(undefined);
    scroller.focus(commentKey(id));
  };

  const drag = useRef({ selection, open });
  drag.current = { selection, open };
  const element = scroller.props.ref;
  useEffect(() => {
    if (!selection?.isDragging) return;
    let y: number | undefined;
    const extend = () => {
      const box = element.current!.getBoundingClientRect();
      if (y === undefined) return;
      const inside = Math.min(Math.max(y, box.top + EDGE), box.bottom - EDGE / 4);
      element.current!.scrollTop += (y - inside) / 3;
      const to = indexAt(document.elementFromPoint(box.left + 8, inside));
      setSelection((old) => {
        const end = old && to >= 0 ? reach(old.rows, old.from, to) : undefined;
        return end === undefined || end === old!.to ? old : { ...old!, to: end };
      });
    };
    const listening = new AbortController();
    const { signal } = listening;
    const timer = setInterval(extend, 30);
    const onMove = (event: { clientY: number }) => {
      y = event.clientY;
      extend();
    };
    const onUp = () => {
      const { selection, open } = drag.current;
      // On a single line, the click that follows opens the comment.
      if (selection && selection.from !== selection.to) open(selection);
      else setSelection(undefined);
    };
    addEventListener("pointermove", onMove, { signal });
    addEventListener("pointerup", onUp, { signal });
    addEventListener("pointercancel", () => setSelection(undefined), { signal });
    return () => {
      listening.abort();
      clearInterval(timer);
    };
  }, [selection?.isDragging, element]);

  const onPointerDown = (event: PointerEvent) => {
    const at = numbersAt(event.target);
    isTouch.current = event.pointerType === "touch";
    if (at && event.button === 0 && !event.shiftKey && !isTouch.current) {
      setSelection({ rows, from: at.index, to: at.index, column: at.column, isDragging: true });
    }
  };

  const onClick = (event: MouseEvent) => {
    const at = numbersAt(event.target);
    if (!at) return;
    // Enter and Space click too.
    if (selection && event.detail === 0) return open(selection);
    const last = comments.some(({ id }) => id === latest.current?.id) ? latest.current : null;
    const from = rows.findIndex((row) => row.key === last?.key);
    const box = rows.findIndex((row) => last && row.key === commentKey(last.id));
    const isBlank = !element.current!.querySelector(
      `[data-index="${box}"] textarea:not(:placeholder-shown)`,
    );
    const isExtending = event.shiftKey || (isTouch.current && event.detail > 0 && isBlank);
    if (last && isExtending && from >= 0 && reach(rows, from, at.index) === at.index) {
      open({ from, to: at.index, column: last.column }, last.id);
    } else {
      open({ from: at.index, to: at.index, column: at.column });
    }
  };

  const onKeyDown = (event: KeyboardEvent) => {
    const target = event.target as HTMLElement;
    const isModified = event.ctrlKey || event.metaKey || event.altKey;
    if (!actions.canComment || isModified || target.matches("textarea")) return;
    const at = numbersAt(target);
    const index = indexAt(target) >= 0 ? indexAt(target) : scroller.current;
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (step) {
      const isExtending = event.shiftKey && !!at;
      const isStop = (row: Row) =>
        row.type === "lines"
          ? !isExtending || !!lineIn(row, at.column)
          : !isExtending &&
            (row.type === "header" ||
              (row.type === "gap" && !!row.hidden) ||
              (row.type === "summary" && !!row.file.foldedBecause));
      let to = index + step;
      while (rows[to] && !isStop(rows[to]!)) to += step;
      if (!rows[to]) return;
      if (isExtending) {
        const from = selection?.from ?? index;
        if (reach(rows, from, to) !== to) to = index;
        setSelection({ rows, from, to, column: at.column });
      } else {
        setSelection(undefined);
      }
      scroller.focus(rows[to]!.key, { stop: at?.column ?? "new" });
    } else if (at?.column && (event.key === "ArrowLeft" || event.key === "ArrowRight")) {
      setSelection(undefined);
      scroller.focus(rows[index]!.key, { stop: event.key === "ArrowLeft" ? "old" : "new" });
    } else if (selection && event.key === "Escape") {
      setSelection(undefined);
    } else {
      return;
    }
    event.preventDefault();
  };

  return {
    /** The column in which this row is selected, or true in the unified view. */
    selectedIn: (index: number) =>
      !!selection &&
      (index - selection.from) * (index - selection.to) <= 0 &&
      (selection.column ?? true),
    props: { onPointerDown, onClick, onKeyDown },
  };
}
