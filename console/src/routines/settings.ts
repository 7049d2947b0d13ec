// A routine's settings as its form has them.
import type { Routine, Schemas } from "../api/types";
import { connectorsSetting } from "../connectors/field";
import { lines } from "../format";
import { parseRepository } from "../repository";
import type { Binding } from "../ui/form";
import { readSettings, type Setting, setting, showSettings, type Values } from "../ui/settings";
import type { Fields } from "../ui/settings-merge";
import { toInstant } from "./zones";

const optionalText = setting.optional(setting.text);

const AUTO_FIX = {
  max_attempts: setting.wholeNumber,
  max_cost_usd: setting.optional(setting.dollars),
  prompt: setting.optional(setting.verbatim),
  bots: setting.words,
};

const autoFix: Setting<object | null, Values<typeof AUTO_FIX> & { isOn: boolean }> = {
  show: (it) => ({
    isOn: !!it,
    ...showSettings(AUTO_FIX, it ?? { max_attempts: 5, max_cost_usd: 25 }),
  }),
  read: (values) => (values.isOn ? readSettings(AUTO_FIX, values) : null),
};

const draft: Setting<boolean | null, string> = {
  show: (it) => String(it ?? ""),
  read: (text) => (text ? text === "true" : null),
};

const TRIGGER = {
  event: setting.choice<Schemas["GitHubEvent"]>(),
  actions: setting.words,
  authors: setting.words,
  branches: setting.list,
  labels: setting.list,
  draft,
  contains: setting.optional(setting.verbatim),
  anyone: setting.flag,
  bots: setting.words,
} satisfies Record<keyof Schemas["GitHubTrigger"], unknown>;

export type Trigger = Values<typeof TRIGGER>;

export const showTrigger = (trigger: object) => showSettings(TRIGGER, trigger);

const github: Setting<object[], Trigger[]> = {
  show: (triggers) => triggers.map(showTrigger),
  read: (triggers) => Promise.all(triggers.map((it) => readSettings(TRIGGER, it))),
};

/** A time is an instant until it is edited, and then a clock's time in the routine's zone. */
const times: Setting<string[], string[]> = {
  show: (all) => all,
  read: (all) => {
    if (all.includes("")) throw new Error("Complete each date and time, or remove it.");
    return all;
  },
};

const repositories: Setting<string[], string> = {
  show: setting.list.show,
  read: (text) =>
    lines(text).map((line, index, all) => {
      try {
        return parseRepository(line);
      } catch (error) {
        const which = all.length > 1 ? `Repository ${index + 1}: ` : "";
        throw new Error(which + (error as Error).message);
      }
    }),
};

/** A routine names its environment, and the form has its id, since names can be reused. */
export function settingsOf(environmentId: string) {
  const environment: Setting<string | null, string> = {
    show: (it) => (it?.startsWith("env_") ? it : environmentId),
    read: (id) => id,
  };
  return {
    name: setting.text,
    prompt: setting.verbatim,
    environment,
    repositories,
    ref: optionalText,
    agent: optionalText,
    model: optionalText,
    provider: optionalText,
    permission_mode: optionalText,
    allowed_tools: setting.list,
    connectors: connectorsSetting,
    cron: setting.list,
    timezone: setting.text,
    at: times,
    allow_overlap: setting.flag,
    github,
    pr: setting.flag,
    "pull_request.draft": setting.flag,
    "pull_request.title": optionalText,
    "pull_request.base": optionalText,
    auto_fix: autoFix,
    "budget.max_cost_usd": setting.optional(setting.dollars),
    "budget.max_time_secs": setting.optional(setting.duration),
    "limits.max_daily_cost_usd": setting.optional(setting.dollars),
    "limits.max_sessions": setting.optional(setting.wholeNumber),
    max_runs_per_hour: setting.wholeNumber,
    pause_after_failures: setting.wholeNumber,
  };
}

export type RoutineValues = Values<ReturnType<typeof settingsOf>>;

export interface SectionProps {
  form: {
    values: RoutineValues;
    edits: Partial<RoutineValues>;
    field: <K extends keyof RoutineValues>(name: K) => Binding<RoutineValues[K]>;
  };
  routine?: Routine;
}

/** Settles what depends on another field: times on the zone, and a pull request's options on `pr`. */
export function completed(body: Fields, { timezone, pr }: RoutineValues): Fields {
  const at = (body.at as string[] | undefined)?.map((time) => toInstant(time, timezone));
  const clears = !pr && ["pr", "pull_request", "auto_fix"].some((name) => name in body);
  const cleared = { pull_request: { draft: false, title: null, base: null }, auto_fix: null };
  return { ...body, ...(at && { at }), ...(clears && cleared) };
}

/** Binds a part of a field whose value is an object or a list. An error goes to the part it names. */
export function partOf<T extends object, K extends keyof T>(
  whole: Binding<T>,
  key: K,
): Binding<T[K]> {
  const { value, error } = whole;
  const name = Array.isArray(value)
    ? `${whole.name}[${String(key)}]`
    : `${whole.name}.${String(key)}`;
  const path = error && "field" in error ? `${error.field}.` : "";
  return {
    name,
    value: value[key],
    onChange: (part) => whole.onChange(Object.assign(structuredClone(value), { [key]: part })),
    error: path.startsWith(`${name}.`) || path.startsWith(`${name}[`) ? error : undefined,
  };
}

/** The error, if it is about the field as a whole and not about one of its parts. */
export const ownError = ({ name, error }: Pick<Binding<unknown>, "name" | "error">) =>
  error && "field" in error && error.field === name ? error : undefined;
