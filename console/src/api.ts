import { createContext } from "preact";
import { useCallback, useContext, useEffect, useState } from "preact/hooks";
import type { User } from "./types";

export class ApiError extends Error {
  constructor(
    message: string,
    readonly status: number,
  ) {
    super(message);
  }
}

/** The window gets this when the cookie no longer opens the API. */
export const SIGNED_OUT = "berth-signed-out";

/** The cookie goes to every port of this host, so it works only with this key, which no other origin can read. */
export const KEY = "x-berth-console";

interface Options {
  method?: string;
  body?: unknown;
  headers?: Record<string, string>;
  signal?: AbortSignal;
}

export async function request(path: string, { method, body, headers, signal }: Options = {}): Promise<Response> {
  const all = { [KEY]: localStorage.getItem(KEY) ?? "", ...headers };
  const init = { method, signal, body: JSON.stringify(body), headers: all };
  const response = await fetch(`/v1${path}`, init).catch(() => {
    throw new ApiError("The server cannot be reached. Check your connection, and that berth is running.", 0);
  });
  const key = response.headers.get(KEY);
  if (key) localStorage.setItem(KEY, key);
  if (response.ok) return response;
  if (response.status === 401 && !headers?.authorization) dispatchEvent(new Event(SIGNED_OUT));
  const said: string | undefined = (await response.json().catch(() => null))?.error?.message;
  throw new ApiError(
    said ? said.charAt(0).toUpperCase() + said.slice(1) : `The server answered ${response.status}.`,
    response.status,
  );
}

export async function call<T = unknown>(
  method: string,
  path: string,
  body?: unknown,
  headers?: Record<string, string>,
): Promise<T> {
  const response = await request(path, { method, body, headers });
  return response.status === 204 ? (undefined as T) : response.json();
}

export const get = <T>(path: string): Promise<T> => call<T>("GET", path);

const sent = new Map<string, string>();

/** Sending the same again after a failure repeats the key, so an answer that was lost does not double the request. */
export async function postOnce<T>(path: string, body: unknown): Promise<T> {
  const what = path + JSON.stringify(body);
  const key = sent.get(what) ?? crypto.getRandomValues(new BigUint64Array(2)).join("-");
  sent.set(what, key);
  const answer = await call<T>("POST", path, body, { "idempotency-key": key });
  sent.delete(what);
  return answer;
}

export interface Loading<T> {
  data?: T;
  error?: Error;
  reload: () => void;
}

/** Loads again when `key` changes, and every `seconds` while the page is in view. What it has stays meanwhile. */
export function useLoad<T>(key: string, seconds = 0, load: () => Promise<T> = () => get<T>(key)): Loading<T> {
  const [state, setState] = useState<{ data?: T; error?: Error }>({});
  const [round, setRound] = useState(0);
  const reload = useCallback(() => setRound((round) => round + 1), []);
  useEffect(() => {
    let isWanted = true;
    let timer = 0;
    const wait = () => void (timer = window.setTimeout(() => (document.hidden ? wait() : reload()), seconds * 1000));
    load()
      .then((data) => isWanted && setState({ data }))
      .catch((error: Error) => isWanted && setState(({ data }) => ({ data, error })))
      .finally(() => isWanted && seconds && wait());
    return () => {
      isWanted = false;
      clearTimeout(timer);
    };
  }, [key, round, seconds]);
  return { ...state, reload };
}

/** State that outlasts a reload of the tab. */
export function useDraft<T>(key: string, empty: T): [T, (value: T) => void] {
  const [value, setValue] = useState<T>(() => JSON.parse(sessionStorage.getItem(key) ?? "null") ?? empty);
  const save = (next: T) => {
    setValue(next);
    sessionStorage.setItem(key, JSON.stringify(next));
  };
  return [value, save];
}

export const Me = createContext<User>(null as never);
export const useMe = (): User => useContext(Me);
