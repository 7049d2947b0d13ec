// The form fields for a routine's settings.
import type { Changes, Environment, Routine, Schemas } from "../api/types";
import { lines, parseLimit, words } from "../format";
import { Checkbox, Field, type FieldReader } from "../ui/form";

/** The events that have a checkbox. The command line can set others. */
const EVENTS: Schemas["GitHubEvent"][] = [
  "pull_request",
  "issues",
  "issue_comment",
  "push",
  "release",
];

// The server's defaults.
const RUN_USD = 25;
const DAILY_USD = 100;

const botsOf = (routine?: Routine) =>
  [...new Set(routine?.github.flatMap((trigger) => trigger.bots ?? []))].join(", ");

export function readRoutine(field: FieldReader, old?: Routine) {
  // Existing triggers keep their filters, which this form does not show.
  const kept = old?.github.filter(({ event }) => !EVENTS.includes(event) || field(event)) ?? [];
  const added = EVENTS.filter(
    (event) => field(event) && !kept.some((trigger) => trigger.event === event),
  );
  const bots = field("bots").match(/[^\s,]+/g) ?? [];
  const edited =
    field("bots") === botsOf(old) ? kept : kept.map((trigger) => ({ ...trigger, bots }));
  return {
    name: field("name").trim(),
    prompt: field("prompt"),
    ...(field("environment") !== old?.environment_id && { environment: field("environment") }),
    repositories: lines(field("repositories")),
    cron: lines(field("cron")),
    timezone: field("timezone"),
    github: [...edited, ...added.map((event) => ({ event, bots }))],
    pr: !!field("pr"),
    // Turning pull requests off also clears their options and auto-fix.
    ...(old?.pr &&
      !field("pr") && { pull_request: { draft: false, title: null, base: null }, auto_fix: null }),
    budget: { max_cost_usd: parseLimit(field("budget")) },
    limits: { max_daily_cost_usd: parseLimit(field("daily")) },
  } satisfies Changes<Routine>;
}

export function RoutineFields({
  old,
  environments,
}: {
  old?: Routine;
  environments: Environment[];
}) {
  const options = environments.map(({ id, name }) => [id, name] as const);
  // After an unsaved edit, `environment` has an id instead of a name.
  const chosen = environments.find(({ id }) => id === old?.environment);
  if (old && !environments.some(({ id }) => id === old.environment_id)) {
    options.unshift([old.environment_id, `${old.environment} (not available)`]);
  }
  return (
    <>
      <div class="fields">
        <Field label="Name" name="name" initial={old?.name} required />
        <Field
          label="Environment"
          name="environment"
          options={options}
          initial={
            chosen?.id ??
            old?.environment_id ??
            environments.find((environment) => environment.default)?.id
          }
        />
      </div>
      <Field label="Prompt" name="prompt" rows={4} initial={old?.prompt} required />
      <Field
        label="Repositories"
        name="repositories"
        rows={2}
        code
        initial={old?.repositories.join("\n")}
        hint="One URL per line."
      />
      <div class="fields">
        <Field
          label="Schedule"
          name="cron"
          rows={Math.max(2, old?.cron.length ?? 0)}
          code
          initial={old?.cron.join("\n")}
          hint="One cron expression per line, such as 30 9 * * 1-5 or @daily."
        />
        <Field
          label="Time zone"
          name="timezone"
          initial={old?.timezone ?? Intl.DateTimeFormat().resolvedOptions().timeZone}
          suggestions={Intl.supportedValuesOf("timeZone")}
          required
        />
      </div>
      <fieldset>
        <legend>GitHub events</legend>
        <div class="row">
          {EVENTS.map((event) => (
            <Checkbox
              key={event}
              name={event}
              initial={old?.github.some((trigger) => trigger.event === event)}
            >
              {words(event)}
            </Checkbox>
          ))}
        </div>
        <small>
          People with write access can trigger a run, and so can pull requests that bots open. To
          add filters, use berth routine update.
        </small>
        <Field
          label="Bots that can also trigger a run"
          name="bots"
          initial={botsOf(old)}
          placeholder="coderabbitai"
        />
      </fieldset>
      <div class="fields">
        <Field
          label="Cost limit per run (USD)"
          name="budget"
          type="number"
          initial={old ? old.budget.max_cost_usd : RUN_USD}
          placeholder="No limit"
          hint="A run stops at this cost. Leave it empty for no limit."
        />
        <Field
          label="Cost limit per day (USD)"
          name="daily"
          type="number"
          initial={old ? old.limits.max_daily_cost_usd : DAILY_USD}
          placeholder="No limit"
          hint="For all runs together. Once it is reached, runs are skipped until 00:00 UTC."
        />
      </div>
      <Checkbox name="pr" initial={old?.pr}>
        Open a pull request{old?.auto_fix && ", and auto-fix it"}
      </Checkbox>
    </>
  );
}
