// What the browser keeps for each user: unsent text, and choices such as the width of a pane.
import { useCallback, useRef, useSyncExternalStore } from "react";
import { useCurrentUser } from "./user";

/** Values are read from here, so they outlive a page even when localStorage is full. */
const cache = new Map<string, unknown>();
const listeners = new Set<() => void>();
const notify = () => listeners.forEach((listener) => listener());

/**
 * A form's edits belong to their tab, or another tab would save what it does not show. They are in
 * sessionStorage for a reload, and in localStorage in case the tab is closed.
 */
const isPerTab = (key: string) => /^\S+ (form|origins) /.test(key);

addEventListener("storage", ({ key }) => {
  if (key && !isPerTab(key)) cache.delete(key);
  notify();
});

function subscribe(listener: () => void) {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

function read(key: string): unknown {
  if (!cache.has(key))
    cache.set(key, JSON.parse(sessionStorage.getItem(key) ?? localStorage.getItem(key) ?? "null"));
  return cache.get(key);
}

function write(key: string, value: unknown, isSecret: boolean) {
  cache.set(key, value);
  notify();
  if (isSecret) return;
  // If the new value does not fit, the old one must not come back in its place.
  const stores = isPerTab(key) ? [sessionStorage, localStorage] : [localStorage];
  stores.forEach((store) => store.removeItem(key));
  try {
    if (value !== null) stores.forEach((store) => store.setItem(key, JSON.stringify(value)));
  } catch {
    addEventListener("beforeunload", (event) => read(key) === value && event.preventDefault());
  }
}

/** Sets a value, or computes it from the latest one. `null` removes it. */
export type Setter<T> = (next: T | null | ((current: T) => T | null)) => void;

/**
 * State that survives a reload, and is shared by all that use the same key. A secret is kept only in memory.
 */
export function useStored<T>(name: string, empty: T, { isSecret = false } = {}): [T, Setter<T>] {
  const key = `${useCurrentUser().user_id} ${name}`;
  const fallback = useRef(empty).current;
  const value = useSyncExternalStore(subscribe, () => read(key) as T | null) ?? fallback;
  const set: Setter<T> = useCallback(
    (next) =>
      write(key, next instanceof Function ? next((read(key) as T) ?? fallback) : next, isSecret),
    [key, fallback, isSecret],
  );
  return [value, set];
}

/** Removes the user's values whose names contain `part`, such as a deleted session's id. */
export function forget(userId: string, part = "") {
  for (const key of new Set([
    ...Object.keys(localStorage),
    ...Object.keys(sessionStorage),
    ...cache.keys(),
  ])) {
    if (key.startsWith(`${userId} `) && key.includes(part)) write(key, null, false);
  }
}
