// The part of a session's history that is on the page. It slides as the user scrolls, and reaches
// back through the sessions that this one was forked from.
import { useRef, useState } from "react";
import { api, hasCode } from "../../api/client";
import type { StoredEvent } from "../../api/types";
import { readEvents } from "../log";
import { join, newest, oldest, weigh } from "../log-window";
import type { Entry } from "./rows";

/** How much is kept while the page follows the end, and while the user reads further up. */
const FOLLOWING_WEIGHT = 400;
const READING_WEIGHT = 1400;
const PAGE_WEIGHT = 200;
/** About two screens. The first frame has no more, however long the session is. */
const FIRST_WEIGHT = 30;

/** One session's share of the history. Its event `seq` has the position `seq + offset`. */
interface Segment {
  id: string;
  offset: number;
  /** The position of its last event. */
  end: number;
}

const placeIn = ({ id, offset }: Segment, events: StoredEvent[]): Entry[] =>
  offset === 0 ? events : events.map((it) => ({ ...it, seq: it.seq + offset, source: id }));

async function pageBefore(segment: Segment, position: number): Promise<Entry[]> {
  const [path, query] = [{ id: segment.id }, { before: position - segment.offset }];
  const page = await api.get("/v1/sessions/{id}/history", { path, query });
  return placeIn(segment, newest(page, PAGE_WEIGHT));
}

async function pageAfter(segment: Segment, position: number): Promise<Entry[]> {
  let page: Entry[] = [];
  for await (const batch of readEvents(segment.id, position - segment.offset, false)) {
    page = page.concat(placeIn(segment, batch));
    if (weigh(page) >= PAGE_WEIGHT || (page.at(-1)?.seq ?? position) >= segment.end) break;
  }
  return oldest(page, PAGE_WEIGHT).filter((event) => event.seq <= segment.end);
}

/** What to show once the log's latest events are `tail`. */
function advance(shown: Entry[], tail: Entry[], isFollowing: boolean): Entry[] {
  if (shown.length === 0) return newest(tail, FIRST_WEIGHT);
  const joined = join(shown, tail);
  if (!isFollowing)
    return joined && weigh(shown) < READING_WEIGHT ? oldest(joined, READING_WEIGHT) : shown;
  const all = joined ?? tail;
  return weigh(all) > FOLLOWING_WEIGHT + PAGE_WEIGHT ? newest(all, FOLLOWING_WEIGHT) : all;
}

export type History = ReturnType<typeof useHistory>;

export function useHistory(id: string, tail: StoredEvent[], isFollowing: boolean) {
  const [state, setState] = useState(() => ({
    events: advance([], tail, true),
    tail,
    isFollowing,
  }));
  const [error, setError] = useState<Error>();
  const [isParentGone, setParentGone] = useState(false);
  const segments = useRef<Segment[]>([{ id, offset: 0, end: Infinity }]).current;
  const isLoading = useRef(false);
  let { events } = state;
  if (tail !== state.tail || isFollowing !== state.isFollowing) {
    events = advance(events, tail, isFollowing);
    setState({ events, tail, isFollowing });
  }

  const [first, last] = [events[0], events.at(-1)];
  const segmentAt = (position: number) => segments.find(({ offset }) => position > offset);
  const fork = first?.type === "forked" && first.last_event && !isParentGone ? first : undefined;
  const hasEarlier = !!first && !!(segmentAt(first.seq)!.offset < first.seq - 1 || fork);

  const load = async (
    read: () => Promise<Entry[]>,
    add: (old: Entry[], page: Entry[]) => Entry[],
  ) => {
    if (isLoading.current) return;
    isLoading.current = true;
    try {
      const page = await read();
      setError(undefined);
      if (page.length > 0) setState((old) => ({ ...old, events: add(old.events, page) }));
    } catch (error) {
      // A parent may have been deleted, or be private while its fork is shared.
      if (fork && hasCode(error, "session_not_found")) setParentGone(true);
      else setError(error as Error);
    } finally {
      isLoading.current = false;
    }
  };

  /** With `mayDrop`, the other end is far enough out of view to make room. */
  const loadEarlier = (mayDrop: boolean) => {
    if (!first || !hasEarlier) return;
    const end = first.seq - 1;
    if (fork && !segmentAt(end))
      segments.push({ id: fork.from, offset: end - fork.last_event!, end });
    const atHand = tail.filter((event) => event.seq <= end);
    return load(
      async () =>
        atHand.at(-1)?.seq === end
          ? newest(atHand, PAGE_WEIGHT)
          : pageBefore(segmentAt(end)!, first.seq),
      (old, page) => {
        if (old[0]?.seq !== first.seq) return old;
        return mayDrop ? oldest([...page, ...old], READING_WEIGHT) : [...page, ...old];
      },
    );
  };

  const loadLater = (mayDrop: boolean) =>
    last &&
    load(
      () => pageAfter(segmentAt(last.seq + 1)!, last.seq),
      (old, page) => {
        const joined = join(old, page) ?? old;
        return mayDrop ? newest(joined, READING_WEIGHT) : joined;
      },
    );

  return {
    events,
    error,
    isParentGone,
    hasEarlier,
    hasLater: (last?.seq ?? 0) < (tail.at(-1)?.seq ?? 0),
    /** Whether loading more would only be undone by the next event. */
    isFull: isFollowing && weigh(events) >= FOLLOWING_WEIGHT,
    loadEarlier,
    loadLater,
  };
}
