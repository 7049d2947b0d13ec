// Keeps a run of consecutive events small enough to show, however long the log is.
import type { StoredEvent } from "../api/types";

/** Roughly what an event costs to keep and to show, where one row of a conversation costs 1. */
function weightOf(event: StoredEvent): number {
  if (event.type === "output" || event.type === "git_output" || event.type === "step_output")
    return 0.05 + Math.min(event.text.length, 16_000) / 400;
  return 1;
}

export const weigh = (events: StoredEvent[]) =>
  events.reduce((sum, event) => sum + weightOf(event), 0);

/** How many of the events, from the first on, are within `limit`. It is at least one. */
function fitting(events: StoredEvent[], limit: number): number {
  let sum = 0;
  const count = events.findIndex((event) => (sum += weightOf(event)) > limit);
  return count < 0 ? events.length : Math.max(count, 1);
}

export const oldest = <T extends StoredEvent>(events: T[], limit: number) =>
  events.slice(0, fitting(events, limit));

export const newest = <T extends StoredEvent>(events: T[], limit: number) =>
  events.slice(events.length - fitting(events.toReversed(), limit));

/** `earlier`, and then what `later` adds. If events are missing between them, there is no result. */
export function join<T extends StoredEvent>(earlier: T[], later: T[]): T[] | undefined {
  const [last, first] = [earlier.at(-1), later[0]];
  if (!last || !first) return last ? earlier : later;
  if (first.seq > last.seq + 1) return;
  const added = later.slice(last.seq + 1 - first.seq);
  return added.length > 0 ? [...earlier, ...added] : earlier;
}
