// The sidebar's sessions, grouped by what they need from the user.
import { useVirtualizer } from "@tanstack/react-virtual";
import { CheckCheck, GitPullRequest } from "lucide-react";
import { type KeyboardEvent, useEffect, useMemo, useRef, useState } from "react";
import { Link, useRoute } from "wouter";
import { dateTime, repositoryName } from "../format";
import { ActionButton } from "../ui/button";
import { Empty, Loading } from "../ui/layout";
import { createStore } from "../ui/store";
import { useNow } from "../ui/time";
import { type Attention, GROUP_TITLES, type Placed, placed, type Row, rowsOf } from "./groups";
import { rem, shortAge } from "./measures";
import { markSeen, MAX_LIMIT, overview, raiseLimit } from "./overview";
import { StateIcon } from "./state-icon";

const HEIGHTS = { heading: 2, session: 3, more: 2 };
const MORE = 50;

const shownCounts = createStore<Partial<Record<Attention, number>>>({});

/** The open session as it was when it was opened, which the sidebar and j and k must agree on. */
let opened: { id?: string; was?: Placed } = {};

export function useSessionRows() {
  const currentId = useRoute("/sessions/:id/*?")[1]?.id;
  const { data, error } = overview.useValue();
  const shown = shownCounts.useValue();
  const rows = useMemo(() => {
    if (opened.id !== currentId || !opened.was) {
      opened = {
        id: currentId,
        was: placed(data).find((one) => one.session.session_id === currentId),
      };
    }
    return data ? rowsOf(data, { shown, opened: opened.was }) : [];
  }, [data, shown, currentId]);
  return { rows, currentId, data, error };
}

type RowOf<Kind> = Extract<Row, { kind: Kind }>;

function Heading({ attention, total }: { attention: Attention; total: number }) {
  const through = () =>
    overview.get().data?.groups.find((one) => one.attention === attention)?.sessions[0]?.changed_at;
  return (
    <div className="live-heading">
      <h2>
        {GROUP_TITLES[attention]} <span>{total.toLocaleString("en")}</span>
      </h2>
      {attention === "finished" && (
        <ActionButton
          kind="ghost"
          small
          icon={CheckCheck}
          label="Mark all as seen"
          run={() => markSeen({ through: through() })}
        />
      )}
    </div>
  );
}

function More({ row, listed }: { row: RowOf<"more">; listed: number }) {
  const text = `${row.hidden.toLocaleString("en")} more`;
  if (listed >= MAX_LIMIT) {
    return (
      <Link className="live-more" href="/sessions">
        {text} in the full list
      </Link>
    );
  }
  const showMore = () => {
    shownCounts.set({ ...shownCounts.get(), [row.attention]: listed + MORE });
    raiseLimit(listed + MORE);
  };
  return (
    <button
      className="live-more"
      onClick={row.attention === "none" ? () => raiseLimit(listed * 2) : showMore}
    >
      {text}
    </button>
  );
}

interface SessionRowProps {
  row: RowOf<"session">;
  now: number;
  isCurrent: boolean;
  isTabStop: boolean;
}

function SessionRow({ row: { session, attention }, now, isCurrent, isTabStop }: SessionRowProps) {
  const place = session.repositories.map(repositoryName)[0] ?? session.environment;
  return (
    <Link
      className={session.unseen || attention === "needs_input" ? "live-row unseen" : "live-row"}
      href={`/sessions/${session.session_id}`}
      title={session.title}
      data-attention={attention}
      aria-current={isCurrent ? "page" : undefined}
      tabIndex={isTabStop ? 0 : -1}
    >
      <StateIcon state={session.state} attention={attention} />
      <bdi className="truncate live-title">{session.title || "Untitled"}</bdi>
      <span className="live-facts">
        <span className="truncate">{session.routine_id ? `Routine · ${place}` : place}</span>
        {session.pull_request && <GitPullRequest role="img" aria-label="Has a pull request" />}
        <time dateTime={session.changed_at} title={dateTime(session.changed_at)}>
          {shortAge(session.changed_at, now)}
        </time>
      </span>
    </Link>
  );
}

/** The list is one stop for Tab, and the arrows move within it. */
function moveFocus(event: KeyboardEvent<HTMLElement>) {
  const by = { ArrowDown: 1, ArrowUp: -1 }[event.key];
  if (!by) return;
  const stops = [...event.currentTarget.querySelectorAll<HTMLElement>(".live-row, .live-more")];
  stops[stops.indexOf(event.target as HTMLElement) + by]?.focus();
  event.preventDefault();
}

export function LiveList() {
  const { rows, currentId, data, error } = useSessionRows();
  const now = useNow(30_000);
  const scroller = useRef<HTMLElement>(null);
  const [unit] = useState(() => rem(1));
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: (index) => HEIGHTS[rows[index]!.kind] * unit,
    getItemKey: useMemo(() => (index: number) => rows[index]!.key, [rows]),
    overscan: 8,
    paddingEnd: unit / 2,
  });
  const items = virtualizer.getVirtualItems();
  const visible = items.map((item) => rows[item.index]!);
  const listedIn = (attention: Attention) =>
    rows.filter((row) => row.kind === "session" && row.attention === attention).length;
  const wanted = visible.at(-1)?.key === "more none" ? listedIn("none") * 2 : 0;
  useEffect(() => raiseLimit(wanted), [wanted]);
  const current = useRef(-1);
  current.current = rows.findIndex((row) => row.key === currentId);
  useEffect(() => {
    if (current.current >= 0) virtualizer.scrollToIndex(current.current);
  }, [currentId, virtualizer]);
  const tabStop =
    visible.find((row) => row.key === currentId) ?? visible.find((row) => row.kind === "session");
  return (
    <>
      <nav
        className="sidebar-sessions"
        aria-label="Your sessions"
        ref={scroller}
        onKeyDown={moveFocus}
      >
        {!data && !error && <Loading />}
        {data && rows.length === 0 && <Empty>Your sessions will be listed here.</Empty>}
        <div className="virtual-rows" style={{ height: virtualizer.getTotalSize() }}>
          {visible.map((row, index) => (
            <div key={row.key} style={{ top: items[index]!.start, height: items[index]!.size }}>
              {row.kind === "heading" && <Heading attention={row.attention} total={row.total} />}
              {row.kind === "more" && <More row={row} listed={listedIn(row.attention)} />}
              {row.kind === "session" && (
                <SessionRow
                  {...{ row, now }}
                  isCurrent={row.key === currentId}
                  isTabStop={row === tabStop}
                />
              )}
            </div>
          ))}
        </div>
      </nav>
      <p className="live-problem" role="status">
        {error && "This list is out of date. Reconnecting…"}
      </p>
    </>
  );
}
