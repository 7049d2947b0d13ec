// How a record's settings are shown in a form's fields, and read back from them.
import { lines } from "../format";
import type { Fields } from "./settings-merge";
import * as units from "./units";

/** `read` throws to refuse a value, and its message is shown by the field. */
export interface Setting<Stored, Shown> {
  show(stored: Stored): Shown;
  read(shown: Shown): Stored | Promise<Stored>;
}

/** A form's settings, each under its path in the record, such as `budget.max_cost_usd`. */
export type Settings = Record<string, Setting<unknown, unknown>>;

export type Values<S extends Settings> = { [Path in keyof S]: ReturnType<S[Path]["show"]> };

const typed = <T>(read: (text: string) => T, show: (value: T) => string = String) => ({
  show,
  read,
});

/** An empty field stands for `null`. */
const optional = <T>(inner: Setting<T, string>): Setting<T | null | undefined, string> => ({
  show: (value) => (value === null || value === undefined ? "" : inner.show(value)),
  read: (text) => (text.trim() ? inner.read(text) : null),
});

/** The usual kinds of setting. */
export const setting = {
  optional,
  text: typed((text) => text.trim()),
  /** Text whose white space matters, such as a script. */
  verbatim: typed((text) => text),
  choice: <T extends string>(): Setting<T, T> => ({ show: (it) => it, read: (it) => it }),
  flag: { show: (value?: boolean) => !!value, read: (value: boolean) => value },
  /** One item on each line. */
  list: { show: (items?: string[] | null) => (items ?? []).join("\n"), read: lines },
  /** Items that have no spaces, such as hosts. */
  words: {
    show: (items?: string[] | null) => (items ?? []).join(", "),
    read: (text: string): string[] => text.match(/[^\s,]+/g) ?? [],
  },
  number: typed(units.parseNumber),
  wholeNumber: typed(units.parseWholeNumber),
  dollars: typed(units.parseDollars),
  size: typed(units.parseSize, units.formatSize),
  duration: typed(units.parseDuration, units.formatDuration),
};

export const valueAt = (record: object, path: string): unknown =>
  path.split(".").reduce<unknown>((inner, key) => (inner as Fields | null)?.[key], record) ?? null;

/** Turns `[["a.b", 1]]` into `{a: {b: 1}}`. */
export function nest(entries: [path: string, value: unknown][]): Fields {
  const record: Fields = {};
  for (const [path, value] of entries) {
    const keys = path.split(".");
    const last = keys.pop()!;
    keys.reduce((inner, key) => (inner[key] ??= {}) as Fields, record)[last] = value;
  }
  return record;
}

export const showSettings = <S extends Settings>(settings: S, record: object) =>
  Object.fromEntries(
    Object.entries(settings).map(([path, { show }]) => [path, show(valueAt(record, path))]),
  ) as Values<S>;

/** Reads the given fields into the shape of the record. An error names its field. */
export async function readSettings<S extends Settings>(settings: S, values: Partial<Values<S>>) {
  const entries: [string, unknown][] = [];
  for (const [path, { read }] of Object.entries(settings)) {
    try {
      if (path in values) entries.push([path, await read(values[path])]);
    } catch (error) {
      const { field } = error as { field?: string };
      throw Object.assign(error as Error, { field: field ? `${path}.${field}` : path });
    }
  }
  return nest(entries);
}
