// The sums and series that the usage page shows.
import type { Schemas } from "../api/types";

type Row = Schemas["UsageRow"];
export type Grouping = "user" | "environment" | "routine";

const DAY_MS = 86_400_000;

/** Usage is counted by the day in UTC. This is the number of such days since 1970. */
export const today = () => Math.floor(Date.now() / DAY_MS);
export const startOf = (day: number) => new Date(day * DAY_MS);

export const tokensOf = (usage: Schemas["Usage"]) =>
  usage.input_tokens + usage.output_tokens + usage.cache_read_tokens + usage.cache_write_tokens;

/** One value for each day from `first`, with 0 for a day that has no usage. */
export function dailySeries(
  days: Schemas["DailyUsage"][],
  key: "cost_usd" | "sandbox_seconds",
  first: number,
  length: number,
): number[] {
  const byDay = new Map(days.map((usage) => [Date.parse(usage.day) / DAY_MS, usage[key]]));
  return Array.from({ length }, (_, index) => byDay.get(first + index) ?? 0);
}

export interface Group {
  id: string;
  name: string;
  users: string[];
  sessions: number;
  cost: number;
  tokens: number;
  seconds: number;
}

/** Adds up by id, because names repeat: each user has a "Default", and some are "(private)". */
export function groupRows(rows: Row[], by: Grouping): Group[] {
  const groups = new Map<string, Group>();
  for (const row of rows) {
    const id = row[`${by}_id`] ?? "";
    const name = row[by] ?? "Not from a routine";
    const empty = { id, name, users: [], sessions: 0, cost: 0, tokens: 0, seconds: 0 };
    const group: Group = groups.get(id) ?? empty;
    groups.set(id, group);
    if (!group.users.includes(row.user)) group.users.push(row.user);
    group.sessions += row.sessions;
    group.cost += row.cost_usd;
    group.tokens += tokensOf(row);
    group.seconds += row.sandbox_seconds;
  }
  return [...groups.values()].sort((a, b) => b.cost - a.cost || b.seconds - a.seconds);
}

/** The bars to label: the last, and from there back in even steps, such as whole weeks. */
export function labelledBars(length: number, room: number): number[] {
  const step = [1, 2, 7, 14, 28, 56, 91].find((it) => length / it <= room) ?? length;
  const count = Math.ceil(length / step);
  return Array.from({ length: count }, (_, index) => length - 1 - (count - 1 - index) * step);
}

/** The unit in which an axis up to `seconds` has round numbers. */
export const timeUnit = (seconds: number) =>
  seconds >= 7200
    ? { name: "h", seconds: 3600 }
    : seconds >= 120
      ? { name: "min", seconds: 60 }
      : { name: "s", seconds: 1 };

export function median(values: number[]): number {
  const sorted = values.toSorted((one, other) => one - other);
  return (sorted[(sorted.length - 1) >> 1]! + sorted[sorted.length >> 1]!) / 2;
}
