// The rows of the full list. Only those in view exist, and more are fetched as the end comes near.
import { useVirtualizer } from "@tanstack/react-virtual";
import { type Ref, useEffect, useImperativeHandle, useLayoutEffect, useRef, useState } from "react";
import { Link } from "wouter";
import type { Session } from "../../api/types";
import { cost, repositoryName } from "../../format";
import { useCommands } from "../../ui/commands";
import { type Children } from "../../ui/layout";
import { Age } from "../../ui/time";
import { useCurrentUser } from "../../user";
import { MarkedTitle, Reason } from "../matches";
import { rem } from "../measures";
import { StateIcon, STATES } from "../state-icon";
import type { Selection } from "./selection";

/** Where the user was. It is kept in the history's entry, so Back and a reload return there. */
interface Place {
  top: number;
  /** The session that had the focus. */
  id?: string;
}

export const savedPlace = (): Place | undefined => history.state?.place;

function Row({ session, selection }: { session: Session; selection: Selection }) {
  const { session_id: id, title, matches, state } = session;
  const isMine = session.owner_id === useCurrentUser().user_id;
  const facts = [
    !isMine && session.owner,
    session.repositories.map(repositoryName)[0] ?? session.upload?.name,
    session.environment,
    session.routine_id && "Routine",
    session.forked_from && "Fork",
    session.pull_request && `#${session.pull_request.split("/").at(-1)}`,
    session.background_jobs && "Background jobs",
    session.usage.cost_usd && cost(session.usage.cost_usd),
    session.waiting && `Waiting: ${session.waiting.split(". ")[0]}`,
  ];
  return (
    <>
      <label>
        {isMine && (
          <input
            type="checkbox"
            aria-label={`Select ${title}`}
            checked={selection.ids.has(id)}
            onChange={(event) => selection.toggle(id, (event.nativeEvent as MouseEvent).shiftKey)}
          />
        )}
      </label>
      <Link href={`/sessions/${id}`}>
        <span className="truncate list-title">
          <MarkedTitle {...{ title, matches }} />
        </span>
        <span className="list-state">
          <span className="wide-only" aria-hidden>
            {STATES[state].title}
          </span>
          <StateIcon state={state} />
        </span>
        <small className="truncate">
          <Reason matches={matches}>{facts.filter(Boolean).join(" · ")}</Reason>
        </small>
        <small>
          <Age time={session.created_at} />
        </small>
      </Link>
    </>
  );
}

interface Props extends Children {
  sessions: Session[];
  selection: Selection;
  /** Whether the server has more. */
  hasMore: boolean;
  loadMore: () => void;
  /** Changes with the filters, and then the list starts at its top. */
  listKey: string;
  ref: Ref<{ focusFirst: () => void }>;
}

export function Rows({ sessions, selection, hasMore, loadMore, listKey, ref, children }: Props) {
  const scroller = useRef<HTMLDivElement>(null);
  const [height] = useState(() => rem(3.5));
  const virtualizer = useVirtualizer({
    count: sessions.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => height,
    overscan: 6,
  });
  const items = virtualizer.getVirtualItems();
  const [wantedId, setWantedId] = useState<string>();
  const [returnTo, setReturnTo] = useState(savedPlace);
  const focusedId = () =>
    document.activeElement?.closest<HTMLElement>("[data-session]")?.dataset.session;

  const isShort = !!returnTo && sessions.length * height < returnTo.top + innerHeight;
  const needsMore = hasMore && (isShort || (items.at(-1)?.index ?? 0) >= sessions.length - 5);
  useEffect(() => void (needsMore && loadMore()));

  const isReady = sessions.length > 0 && !(isShort && hasMore);
  useLayoutEffect(() => void scroller.current?.scrollTo(0, 0), [listKey]);
  useLayoutEffect(() => {
    if (!returnTo || !isReady) return;
    scroller.current?.scrollTo(0, returnTo.top);
    setWantedId(returnTo.id);
    setReturnTo(undefined);
  }, [returnTo, isReady]);
  // A row exists only once the list has scrolled to it.
  useEffect(() => {
    const link =
      wantedId && scroller.current?.querySelector<HTMLElement>(`[data-session="${wantedId}"] a`);
    if (!link) return;
    link.focus({ preventScroll: true });
    setWantedId(undefined);
  }, [wantedId, items]);

  const timer = useRef<number>(undefined);
  const save = (id = focusedId()) =>
    history.replaceState({ place: { top: scroller.current!.scrollTop, id } satisfies Place }, "");
  useLayoutEffect(() => () => clearTimeout(timer.current), []);
  const saveSoon = () => {
    clearTimeout(timer.current);
    timer.current = window.setTimeout(() => save(), 100);
  };

  const focus = (index: number) => {
    if (!sessions[index]) return;
    virtualizer.scrollToIndex(index);
    setWantedId(sessions[index].session_id);
  };
  const step = (by: number) => {
    const id = wantedId ?? focusedId();
    const at = sessions.findIndex((session) => session.session_id === id);
    focus(at < 0 ? Math.ceil(scroller.current!.scrollTop / height) : at + by);
  };
  useImperativeHandle(ref, () => ({ focusFirst: () => focus(0) }));
  const group = "List";
  useCommands([
    { title: "Next row", group, keys: "j, arrowdown", run: () => step(1) },
    { title: "Previous row", group, keys: "k, arrowup", run: () => step(-1) },
    { title: "Select the row", group, keys: "x", run: () => selection.toggle(focusedId() ?? "") },
  ]);
  return (
    <div className="list-rows" ref={scroller} onScroll={saveSoon} onFocus={saveSoon}>
      <ul
        className="virtual-rows"
        aria-label="Sessions"
        style={{ height: virtualizer.getTotalSize() }}
      >
        {items.map(({ index, start }) => {
          const session = sessions[index]!;
          return (
            <li
              key={session.session_id}
              data-session={session.session_id}
              aria-posinset={index + 1}
              aria-setsize={hasMore ? -1 : sessions.length}
              style={{ top: start, height }}
              onClickCapture={() => save(session.session_id)}
            >
              <Row {...{ session, selection }} />
            </li>
          );
        })}
      </ul>
      {children}
    </div>
  );
}
