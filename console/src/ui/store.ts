// A value outside React's tree that components can follow.
import { useSyncExternalStore } from "react";

export function createStore<T>(value: T) {
  const listeners = new Set<() => void>();
  const get = () => value;
  const set = (next: T) => {
    value = next;
    listeners.forEach((listener) => listener());
  };
  const subscribe = (listener: () => void) => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  };
  return { get, set, useValue: () => useSyncExternalStore(subscribe, get) };
}
