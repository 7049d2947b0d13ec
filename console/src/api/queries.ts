// Reading from the API, with TanStack Query. Any change that this tab makes refreshes what it shows.
import {
  keepPreviousData,
  QueryClient,
  useQuery,
  type UseQueryResult,
} from "@tanstack/react-query";
import { api, ApiError, type Args, CHANGED, type Path, type Result } from "./client";

const isTemporary = (error: Error) => !(error instanceof ApiError && (error.status ?? 500) < 500);

export const queryClient = new QueryClient({
  defaultOptions: {
    queries: {
      // The server may be on this machine, and so be reachable while the browser is offline.
      networkMode: "always",
      retry: (failures, error) => failures < 1 && isTemporary(error),
      refetchInterval: ({ state }) => (state.error && isTemporary(state.error) ? 5000 : false),
    },
  },
});

/** Options for a query that is slow or starts a sandbox. It is fetched again only on request. */
export const COSTLY = {
  meta: { isCostly: true },
  staleTime: Infinity,
  retry: false,
  refetchInterval: false,
} as const;

/** Resolves when all that is shown has been fetched again, apart from costly queries. */
export const refreshAll = () =>
  queryClient.invalidateQueries({ predicate: (query) => !query.meta?.isCostly });

const otherTabs = new BroadcastChannel(CHANGED);
otherTabs.onmessage = () => document.hidden || refreshAll();
addEventListener(CHANGED, () => {
  refreshAll();
  otherTabs.postMessage(null);
});

/** Fetches a route again, whatever its parameters. */
export const refresh = (path: Path<"get">) => queryClient.invalidateQueries({ queryKey: [path] });

interface GetOptions {
  /** Fetches again this often, while the tab is visible. */
  refreshSecs?: number;
  /** While this is false, nothing is fetched. */
  enabled?: boolean;
  /** Shows the previous result while other parameters are loading, as a search should. */
  keepPrevious?: boolean;
}

/** For example: `useGet("/v1/sessions/{id}", { path: { id } })`. */
export function useGet<P extends Path<"get">>(
  path: P,
  ...[options]: Args<"get", P, GetOptions>
): UseQueryResult<Result<"get", P>> {
  const { refreshSecs, enabled, keepPrevious, ...parameters } = (options ?? {}) as GetOptions;
  return useQuery({
    queryKey: [path, parameters],
    queryFn: ({ signal }) => api.get(path, ...([{ ...parameters, signal }] as Args<"get", P>)),
    enabled,
    ...(refreshSecs && { refetchInterval: refreshSecs * 1000 }),
    ...(keepPrevious && { placeholderData: keepPreviousData as never }),
  });
}
