// Fetches a session's changes, and again whenever its work may have changed.
import { queryOptions, useQueries, useQuery } from "@tanstack/react-query";
import { useEffect, useMemo, useRef, useState } from "react";
import { api } from "../../api/client";
import { COSTLY, queryClient } from "../../api/queries";
import type { StoredEvent } from "../../api/types";
import { useAction } from "../../ui/action";
import type { SessionProps } from "../props";
import { type File, toFiles } from "./files";

/** Events that come together, such as a checkpoint and a turn's end, cause one request. */
const SETTLE_MS = 200;

/** How long a suspended session must be in view before a sandbox is started to read it. */
const DWELL_MS = 1500;

const PAUSES =
  "turn_finished turn_lost prompt background_finished files_changed suspended archived failed";

const mayChangeWork = ({ type, state }: StoredEvent) =>
  type === "checkpointed" ? state === "idle" : PAUSES.split(" ").includes(type);

export async function fetchContent(id: string, object: string, signal?: AbortSignal) {
  return api.getRaw("/v1/sessions/{id}/changes/{object}", { path: { id, object }, signal });
}

/** The new text of a file. An object never changes, so it is fetched once. */
export const textQuery = (id: string, file: File) =>
  queryOptions({
    ...COSTLY,
    queryKey: ["changed text", id, file.new?.object],
    queryFn: async () => (await fetchContent(id, file.new!.object)).text(),
  });

const allData = (results: { data?: string }[]) => results.map(({ data }) => data);

/** The texts of those files that have arrived. */
export function useTexts(id: string, files: File[]): Map<File, string | undefined> {
  const texts = useQueries({ queries: files.map((it) => textQuery(id, it)), combine: allData });
  return useMemo(() => new Map(files.map((file, at) => [file, texts[at]])), [files, texts]);
}

/** `wanted` chooses the files whose text must arrive with the diff, so that nothing jumps. */
export function useChanges(
  { session, log, isMine }: SessionProps,
  wanted: (all: File[]) => File[],
) {
  const id = session.session_id;
  const queryKey = ["changes", id];
  const update = useAction();
  const load = async (signal: AbortSignal, query = {}) => {
    const changes = await api.get("/v1/sessions/{id}/changes", { path: { id }, query, signal });
    if (changes.is_current) update.clear();
    const files = wanted(toFiles(changes.files));
    await Promise.all(files.map((file) => queryClient.prefetchQuery(textQuery(id, file))));
    return changes;
  };
  const { data, error, isFetching, refetch } = useQuery({
    ...COSTLY,
    queryKey,
    queryFn: ({ signal }) => load(signal),
    refetchOnMount: "always",
    gcTime: 60_000,
  });

  const [openedAt] = useState(session.last_event);
  const changedAt = Math.max(openedAt, log.events?.findLast(mayChangeWork)?.seq ?? 0);
  useEffect(() => {
    const timer = changedAt > openedAt ? setTimeout(refetch, SETTLE_MS) : undefined;
    return () => clearTimeout(timer);
  }, [changedAt, openedAt, refetch]);

  // A request that waits for a sandbox must not hold a connection after its page has gone.
  const leaving = useRef<AbortController>(null);
  useEffect(() => () => leaving.current?.abort(), []);
  const refresh = () =>
    update.run(async () => {
      const { signal } = (leaving.current = new AbortController());
      queryClient.setQueryData(queryKey, await load(signal, { wake: true, refresh: true }));
    });
  const latestRefresh = useRef(refresh);
  latestRefresh.current = refresh;
  const isUntouched = changedAt === openedAt && !update.isBusy && !update.isDone && !update.error;
  const willWake =
    isMine && isUntouched && session.state === "suspended" && data?.is_current === false;
  useEffect(() => {
    const wake = () => document.hidden || latestRefresh.current();
    const timer = willWake && !isFetching ? setInterval(wake, DWELL_MS) : undefined;
    return () => clearInterval(timer);
  }, [willWake, isFetching]);

  const changed = data?.files;
  return {
    files: useMemo(() => toFiles(changed ?? []), [changed]),
    leftOut: data?.left_out,
    isLoaded: !!data,
    isCurrent: !!data?.is_current,
    isWaking: willWake || (!!update.isBusy && !data?.is_current),
    isUpdating: isFetching || !!update.isBusy,
    error: update.error ?? error,
    refresh,
    /** Asks the server what it has, and starts no sandbox. */
    refetch,
  };
}

export type Changes = ReturnType<typeof useChanges>;
