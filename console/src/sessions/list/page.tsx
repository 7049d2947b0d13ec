// The full list of sessions, with search and filters.
import { keepPreviousData, useInfiniteQuery } from "@tanstack/react-query";
import { Inbox, SearchX } from "lucide-react";
import { useEffect, useMemo, useRef, useState } from "react";
import { Link } from "wouter";
import { api } from "../../api/client";
import { takeFocus } from "../../shell/focus";
import { useTitle } from "../../shell/title";
import { Button } from "../../ui/button";
import { ErrorMessage } from "../../ui/error";
import { Empty, Loading } from "../../ui/layout";
import { refreshList } from "../actions";
import { overview } from "../overview";
import { FilterBar } from "./filter-bar";
import { queryOf, useFilters } from "./filters";
import "./list.css";
import { Rows, savedPlace } from "./rows";
import { SelectionBar, useSelection } from "./selection";

/** The first page is small, because each key of a search fetches one. */
const pageSize = (before: unknown) => (before ? 200 : 30);

/** Fetches the list again after the user's sessions change, at most once in this time a page. */
const REFRESH_MS = 500;

function useLiveRefresh(pages: number) {
  const version = overview.useValue().data?.version;
  const state = useRef({ version, timer: 0 });
  useEffect(() => {
    const { current } = state;
    const hasChanged = current.version && current.version !== version;
    current.version = version;
    if (!hasChanged || current.timer) return;
    current.timer = window.setTimeout(() => {
      current.timer = 0;
      refreshList();
    }, REFRESH_MS * pages);
  }, [version, pages]);
}

function NoSessions({ filters, change }: ReturnType<typeof useFilters>) {
  const { archived, shared, ...narrowing } = filters;
  const widen = !archived && !filters.state && (
    <Button onClick={() => change({ archived: "1" })}>Include archived sessions</Button>
  );
  if (Object.values(narrowing).some(Boolean)) {
    return (
      <Empty icon={SearchX} title="No session matches" action={widen}>
        Try fewer words or filters.
      </Empty>
    );
  }
  return (
    <Empty icon={Inbox} title="No sessions" action={widen}>
      <Link href="/">Start a task</Link>
      {shared ? ", or ask someone to share a session." : ", and it will be listed here."}
    </Empty>
  );
}

export function SessionList() {
  useTitle("Sessions");
  const filtering = useFilters();
  const query = queryOf(filtering.filters);
  const list = useInfiniteQuery({
    queryKey: ["session list", query],
    queryFn: ({ pageParam: before, signal }) =>
      api.get("/v1/sessions", { query: { ...query, before, limit: pageSize(before) }, signal }),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page, _, before) =>
      page.length < pageSize(before) ? undefined : page.at(-1)!.session_id,
    placeholderData: keepPreviousData,
    meta: { isCostly: true },
  });
  const sessions = useMemo(() => list.data?.pages.flat() ?? [], [list.data]);
  const selection = useSelection(sessions);
  const rows = useRef<{ focusFirst: () => void }>(null);
  const [isReturn] = useState(() => !!savedPlace());
  useLiveRefresh(list.data?.pages.length ?? 1);
  const isCurrent = !!list.data && !list.isPlaceholderData;
  return (
    <div
      className="session-list"
      tabIndex={-1}
      ref={takeFocus}
      data-results-for={isCurrent ? filtering.filters.q : undefined}
    >
      <header>
        <h1>Sessions</h1>
        <FilterBar
          {...filtering}
          {...{ sessions, isReturn }}
          onLeaveDown={() => rows.current?.focusFirst()}
        />
        <ErrorMessage error={list.error} retry={list.refetch} />
        {sessions.length > 0 && <SelectionBar selection={selection} />}
      </header>
      <Rows
        ref={rows}
        {...{ sessions, selection }}
        hasMore={list.hasNextPage}
        loadMore={() => !list.isFetching && !list.error && list.fetchNextPage()}
        listKey={JSON.stringify(query)}
      >
        {(list.isPending ||
          list.isFetchingNextPage ||
          (!isCurrent && !list.error && sessions.length === 0)) && <Loading />}
        {isCurrent && sessions.length === 0 && <NoSessions {...filtering} />}
      </Rows>
    </div>
  );
}
