// Where the focus is.
import { useSyncExternalStore } from "react";

/** A `ref` for a page that has just been opened. It leaves alone a focus that the page has set. */
export function takeFocus(element: HTMLElement | null) {
  const active = document.activeElement;
  if (!active || active.matches("body, main, .sidebar a")) element?.focus({ preventScroll: true });
}

function subscribe(listener: () => void) {
  const events = ["focus", "blur", "visibilitychange"];
  events.forEach((event) => addEventListener(event, listener));
  return () => events.forEach((event) => removeEventListener(event, listener));
}

/** Whether the user is looking at this tab. */
export const useIsWatched = () =>
  useSyncExternalStore(subscribe, () => !document.hidden && document.hasFocus());
