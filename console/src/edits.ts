// What a form has changed in a record, and how that fits with what others have changed meanwhile.
import { size, words } from "./format";

export type Fields = Record<string, unknown>;

const isObject = (value: unknown): value is Fields => !!value && typeof value === "object" && !Array.isArray(value);

const valueOf = (fields: Fields, key: string) => (Object.hasOwn(fields, key) ? fields[key] : null);

/** The server leaves out some lists when they are empty. */
const isSame = (one: unknown, other: unknown) => JSON.stringify(one ?? []) === JSON.stringify(other ?? []);

/** The old and the new values of the fields of `edited` that differ. */
export function difference(old: Fields, edited: Fields): [Fields, Fields] {
  const before: [string, unknown][] = [];
  const after: [string, unknown][] = [];
  for (const [key, to] of Object.entries(edited)) {
    const from = valueOf(old, key);
    const pair = isObject(from) && isObject(to) ? difference(from, to) : [from, to];
    if (JSON.stringify(pair[0]) === JSON.stringify(pair[1])) continue;
    before.push([key, pair[0]]);
    after.push([key, pair[1]]);
  }
  return [Object.fromEntries(before), Object.fromEntries(after)];
}

/** Lists with no order, of which two edits can both stand. */
const SETS = ["allow", "denied_hosts", "images", "cache_key_files"];

/** The forms' labels, where they are not just the API's key. */
const LABELS: Record<string, string> = {
  cpus: "CPUs",
  memory_bytes: "Memory",
  include_trusted: "Allow the trusted hosts too",
  cron: "Schedule",
  timezone: "Time zone",
  github: "GitHub's events",
  pr: "Open a pull request",
  email: "Commit address",
  "budget.max_cost_usd": "Most dollars for a run",
  "limits.max_daily_cost_usd": "Most dollars in a day",
  "ceilings.network": "Widest network",
  "ceilings.cpus": "Most CPUs",
  "ceilings.memory_bytes": "Most memory",
  "ceilings.disk_bytes": "Most disk",
};

function describe(path: string, value: unknown): string {
  const label = LABELS[path] ?? (path.startsWith("variables.") ? path.replace("s.", " ") : words(path));
  const items = [value ?? []].flat().map((item) => (isObject(item) ? JSON.stringify(item) : String(item)));
  const text = typeof value === "number" && path.endsWith("_bytes") ? size(value) : items.join(", ");
  return `${label.charAt(0).toUpperCase()}${label.slice(1)} is now: ${text || "empty"}`;
}

/** The `changes` that can be made to `current`, and a line for each that someone else's change stands against. */
export function rebase(old: Fields, changes: Fields, current: Fields, parent = ""): [Fields, string[]] {
  const kept: [string, unknown][] = [];
  const conflicts: string[] = [];
  for (const [key, to] of Object.entries(changes)) {
    const [from, now] = [valueOf(old, key), valueOf(current, key)];
    if (isObject(from) && isObject(to) && isObject(now)) {
      const [inner, lines] = rebase(from, to, now, `${parent}${key}.`);
      kept.push([key, inner]);
      conflicts.push(...lines);
    } else if (isSame(from, now) || isSame(to, now)) {
      kept.push([key, to]);
    } else if (SETS.includes(key) && Array.isArray(to)) {
      const [before, theirs] = [[from ?? []].flat(), [now ?? []].flat()];
      const left = theirs.filter((item) => to.includes(item) || !before.includes(item));
      kept.push([key, [...new Set([...left, ...to.filter((item) => !before.includes(item))])]]);
    } else {
      conflicts.push(describe(parent + key, now));
    }
  }
  return [Object.fromEntries(kept), conflicts];
}

/** The record as a PATCH of `changes` would leave it. */
export function merged(record: Fields, changes: Fields, isVariables = false): Fields {
  const entries = Object.entries({ ...record, ...changes }).map(([key, to]) => {
    const from = valueOf(record, key);
    return [key, isObject(from) && isObject(to) ? merged(from, to, key === "variables") : to] as const;
  });
  return Object.fromEntries(entries.filter(([, value]) => !isVariables || value !== null));
}
