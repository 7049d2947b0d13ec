// The virtual list of rows. It keeps the reader's place and focus when the rows change.
import { defaultRangeExtractor, type Range, useVirtualizer } from "@tanstack/react-virtual";
import { type FocusEvent, useCallback, useLayoutEffect, useMemo, useRef, useState } from "react";
import { type Bookmark, bookmarkOf, findRow, type Row } from "./rows";

export const HEADER_HEIGHT = 40;

const HEIGHTS: Record<Row["type"], number> = {
  lines: 20,
  gap: 28,
  header: HEADER_HEIGHT,
  summary: 56,
  notices: 80,
  comment: 120,
  image: 290,
};

/** A row, and how far below the top of the view it is. */
type Place = Bookmark & { offset: number };

/** Each session's place, for when its pane is shown again. */
const places = new Map<string, Place>();

export const indexAt = (target: EventTarget | null) =>
  Number((target as Element | null)?.closest?.<HTMLElement>("[data-index]")?.dataset.index ?? -1);

/** The top of a diff stays its top, unless a filter has hidden what is above. */
export function useScroller(id: string, rows: Row[], isFiltered: boolean) {
  const element = useRef<HTMLDivElement>(null);
  const [focusedKey, setFocusedKey] = useState<string>();
  const [request, setRequest] = useState<{ key: string; stop?: string; isAtTop?: boolean }>();
  const focused = useMemo(
    () => rows.findIndex((row) => row.key === focusedKey),
    [rows, focusedKey],
  );
  /** For each row, the index of its file's header. */
  const headers = useMemo(() => {
    let header = -1;
    return rows.map((row, index) => (header = row.type === "header" ? index : header));
  }, [rows]);

  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => element.current,
    estimateSize: (index) => HEIGHTS[rows[index]!.type],
    getItemKey: useCallback((index: number) => rows[index]!.key, [rows]),
    overscan: 15,
    rangeExtractor: useCallback(
      (range: Range) =>
        [...new Set([headers[range.startIndex] ?? -1, focused, ...defaultRangeExtractor(range)])]
          .filter((index) => index >= 0)
          .sort((one, other) => one - other),
      [headers, focused],
    ),
  });
  const items = virtualizer.getVirtualItems();
  const { startIndex = 0, endIndex = 0 } = virtualizer.range ?? {};

  const startOf = (index: number) => virtualizer.measurementsCache[index]?.start ?? 0;
  /** A comment that is being written stays where it is. Otherwise the top row does. */
  const notePlace = () => {
    const top = element.current?.scrollTop ?? 0;
    const range = virtualizer.range;
    if (!range) return;
    const isWriting =
      rows[focused]?.type === "comment" && range.startIndex <= focused && focused <= range.endIndex;
    let index = isWriting ? focused : (virtualizer.getVirtualItemForOffset(top)?.index ?? 0);
    if (rows[index]?.type === "gap" && rows[index + 1]) index++;
    if (top === 0 && !isWriting && !isFiltered) places.delete(id);
    else if (rows[index])
      places.set(id, { ...bookmarkOf(rows[index]!), offset: startOf(index) - top });
  };

  const shownRows = useRef<Row[]>(null);
  const handled = useRef(request);
  useLayoutEffect(() => {
    const scroller = element.current!;
    const place = places.get(id);
    if (shownRows.current !== rows && place) {
      const index = findRow(rows, place);
      const isFolded = rows[index]?.type === "header" && rows[index].key !== place.key;
      const top = index < 0 ? 0 : startOf(index) - (isFolded ? 0 : place.offset);
      if (Math.abs(top - scroller.scrollTop) >= 1) scroller.scrollTop = top;
    }
    shownRows.current = rows;
    const row = scroller.querySelector(`[data-index="${focused}"]`);
    if (request !== handled.current && request && request.key === focusedKey && row) {
      handled.current = request;
      const stop = (which: string) => row.querySelector<HTMLElement>(which);
      (stop(`[data-stop="${request.stop}"]`) ?? stop("[data-stop]"))?.focus({
        preventScroll: true,
      });
      if (request.isAtTop) virtualizer.scrollToIndex(focused, { align: "start" });
      else {
        const cover = rows[focused]!.type === "header" ? 0 : HEADER_HEIGHT;
        const least = startOf(focused) + row.clientHeight - scroller.clientHeight;
        scroller.scrollTop = Math.min(
          Math.max(scroller.scrollTop, least),
          startOf(focused) - cover,
        );
      }
    }
    notePlace();
  });

  /** Scrolls to a row, which may be about to appear, and gives it the focus. */
  const focus = useCallback((key: string, options?: { stop?: string; isAtTop?: boolean }) => {
    setFocusedKey(key);
    setRequest({ key, ...options });
  }, []);
  const isFocusInView = startIndex <= focused && focused <= endIndex;
  return {
    virtualizer,
    items,
    focus,
    /** The header that sticks to the top. */
    sticky: headers[startIndex] ?? -1,
    /** The row that keys act on: the one with the focus if it is in view, or else the top one. */
    current: isFocusInView ? focused : startIndex,
    props: {
      ref: element,
      onScroll: notePlace,
      onFocus: (event: FocusEvent) => {
        const row = rows[indexAt(event.target)];
        if (row) setFocusedKey(row.key);
      },
    },
  };
}

export type Scroller = ReturnType<typeof useScroller>;
