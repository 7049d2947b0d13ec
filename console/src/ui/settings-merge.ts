// Finds what a form changed in a record, and merges that with other people's concurrent changes.
import { words } from "../format";
import { formatDuration, formatSize } from "./units";

export type Fields = Record<string, unknown>;

const isObject = (value: unknown): value is Fields =>
  !!value && typeof value === "object" && !Array.isArray(value);

const valueOf = (fields: Fields, key: string) => (Object.hasOwn(fields, key) ? fields[key] : null);

/** The server omits some lists when they are empty. */
const isSame = (one: unknown, other: unknown) =>
  JSON.stringify(one ?? []) === JSON.stringify(other ?? []);

/** Returns the old and the new values of the fields of `edited` that differ. */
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

/** The unordered lists. Two edits of one of these can always be merged. */
const SETS = ["allow", "denied_hosts", "images", "cache_key_files"];

/** The forms' labels, where they differ from the API's key. */
const LABELS: Record<string, string> = {
  cpus: "CPUs",
  memory_bytes: "Memory",
  include_trusted: "Allow the trusted hosts too",
  cron: "Schedule",
  timezone: "Time zone",
  github: "Repository events",
  pr: "Open a pull request",
  email: "Commit email",
  "budget.max_cost_usd": "Cost limit per run (USD)",
  "limits.max_daily_cost_usd": "Cost limit per day (USD)",
  "ceilings.network": "Widest network level",
  "ceilings.cpus": "Maximum CPUs",
  "ceilings.memory_bytes": "Maximum memory",
  "ceilings.disk_bytes": "Maximum disk",
};

function describeConflict(path: string, value: unknown): string {
  const label =
    LABELS[path] ??
    (path.startsWith("variables.")
      ? path.replace("s.", " ")
      : words(path.replace(/^.*\.|_(bytes|secs)$/g, "")));
  const items = [value ?? []]
    .flat()
    .map((item) => (isObject(item) ? JSON.stringify(item) : String(item)));
  const format = path.endsWith("_bytes") ? formatSize : path.endsWith("_secs") && formatDuration;
  const whole = typeof value === "number" && format ? format(value) : items.join(", ");
  const text = whole.length > 300 ? `${whole.slice(0, 300)}…` : whole;
  return `${label.charAt(0).toUpperCase()}${label.slice(1)} is now: ${text || "empty"}`;
}

/**
 * Returns the `changes` that still apply to `current`, and a message for each conflict. With
 * `isForced`, a change that conflicts applies too.
 */
export function rebase(
  old: Fields,
  changes: Fields,
  current: Fields,
  { parent = "", isForced = false } = {},
): [Fields, string[]] {
  const applicable: [string, unknown][] = [];
  const conflicts: string[] = [];
  for (const [key, to] of Object.entries(changes)) {
    const [from, now] = [valueOf(old, key), valueOf(current, key)];
    if (isObject(from) && isObject(to) && isObject(now)) {
      const [inner, lines] = rebase(from, to, now, { parent: `${parent}${key}.`, isForced });
      applicable.push([key, inner]);
      conflicts.push(...lines);
    } else if (isSame(from, now) || isSame(to, now)) {
      applicable.push([key, to]);
    } else if (SETS.includes(key) && Array.isArray(to)) {
      const before = [from ?? []].flat();
      const theirs = [now ?? []].flat();
      const remaining = theirs.filter((item) => to.includes(item) || !before.includes(item));
      const added = to.filter((item) => !before.includes(item));
      applicable.push([key, [...new Set([...remaining, ...added])]]);
    } else if (isForced) {
      applicable.push([key, to]);
    } else {
      conflicts.push(describeConflict(parent + key, now));
    }
  }
  return [Object.fromEntries(applicable), conflicts];
}

/** Returns `record` with `changes` applied, as a PATCH would apply them. */
export function applyChanges(record: Fields, changes: Fields, isVariables = false): Fields {
  const entries = Object.entries({ ...record, ...changes }).map(([key, to]) => {
    const from = valueOf(record, key);
    return [
      key,
      isObject(from) && isObject(to) ? applyChanges(from, to, key === "variables") : to,
    ] as const;
  });
  return Object.fromEntries(entries.filter(([, value]) => !isVariables || value !== null));
}
