// Hooks for loading data, for drafts, and for the signed-in user.
import { createContext } from "preact";
import { useCallback, useContext, useEffect, useState } from "preact/hooks";
import { api, type Args, type Path } from "./api/client";
import type { User } from "./api/types";

export interface Loading<T> {
  data?: T;
  error?: Error;
  reload: () => void;
}

/**
 * Calls `load` now, when `key` changes, and every `refreshSecs` while the tab is visible. The
 * previous data stays until new data arrives.
 */
export function useLoad<T>(key: string, load: () => Promise<T>, refreshSecs = 0): Loading<T> {
  const [state, setState] = useState<{ data?: T; error?: Error }>({});
  const [reloads, setReloads] = useState(0);
  const reload = useCallback(() => setReloads((count) => count + 1), []);
  useEffect(() => {
    let isCurrent = true;
    let timer = 0;
    const scheduleRefresh = () => {
      const refresh = () => (document.hidden ? scheduleRefresh() : reload());
      timer = window.setTimeout(refresh, refreshSecs * 1000);
    };
    load()
      .then((data) => isCurrent && setState({ data }))
      .catch((error: Error) => isCurrent && setState(({ data }) => ({ data, error })))
      .finally(() => isCurrent && refreshSecs && scheduleRefresh());
    return () => {
      isCurrent = false;
      clearTimeout(timer);
    };
  }, [key, reloads, refreshSecs]);
  return { ...state, reload };
}

/** `useLoad` for one GET request. It loads again when a parameter changes. */
export function useGet<P extends Path<"get">>(
  path: P,
  ...args: Args<"get", P, { refreshSecs?: number }>
) {
  const load = () => api.get(path, ...(args as Args<"get", P>));
  return useLoad(JSON.stringify([path, args]), load, args[0]?.refreshSecs);
}

/** State that survives a reload of the tab. */
export function useDraft<T>(key: string, empty: T): [T, (value: T) => void] {
  const [value, setValue] = useState<T>(
    () => JSON.parse(sessionStorage.getItem(key) ?? "null") ?? empty,
  );
  const save = (next: T) => {
    setValue(next);
    sessionStorage.setItem(key, JSON.stringify(next));
  };
  return [value, save];
}

export const CurrentUser = createContext<User>(null as never);
export const useCurrentUser = (): User => useContext(CurrentUser);
