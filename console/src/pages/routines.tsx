import { useState } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { call, postOnce, useLoad } from "../api";
import { age, cost, limit, lines, moment, repository, words } from "../format";
import { SettingsForm } from "../settings-form";
import type { Environment, Routine, Run } from "../types";
import { Action, Badge, Card, Copy, Empty, Field, Form, Loaded, Page, Table, Tick } from "../ui";

const EVENTS = ["pull_request", "issues", "issue_comment", "push", "release"];

// The server's defaults.
const RUN_USD = 25;
const DAILY_USD = 100;

const botsOf = (routine?: Routine) => [...new Set(routine?.github.flatMap((trigger) => trigger.bots ?? []))].join(", ");

function read(field: (name: string) => string, old?: Routine) {
  // A trigger that stays keeps its filters.
  const kept = old?.github.filter(({ event }) => !EVENTS.includes(event) || field(event)) ?? [];
  const added = EVENTS.filter((event) => field(event) && !kept.some((trigger) => trigger.event === event));
  const bots = field("bots").match(/[^\s,]+/g) ?? [];
  const edited = field("bots") === botsOf(old) ? kept : kept.map((trigger) => ({ ...trigger, bots }));
  return {
    name: field("name").trim(),
    prompt: field("prompt"),
    ...(field("environment") !== old?.environment_id && { environment: field("environment") }),
    repositories: lines(field("repositories")),
    cron: lines(field("cron")),
    timezone: field("timezone"),
    github: [...edited, ...added.map((event) => ({ event, bots }))],
    pr: !!field("pr"),
    // A draft, title, base or auto-fix goes with the pull request.
    ...(old?.pr && !field("pr") && { pull_request: { draft: false, title: null, base: null }, auto_fix: null }),
    budget: { max_cost_usd: limit(field("budget")) },
    limits: { max_daily_cost_usd: limit(field("daily")) },
  };
}

function Fields({ old, all }: { old?: Routine; all: Environment[] }) {
  const options = all.map((it) => [it.id, it.name] as const);
  // An edit that is not saved yet has an id in place of the name.
  const chosen = all.find((it) => it.id === old?.environment);
  if (old && !all.some((it) => it.id === old.environment_id)) {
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
          initial={chosen?.id ?? old?.environment_id ?? all.find((it) => it.default)?.id}
        />
      </div>
      <Field label="Prompt" name="prompt" rows={4} initial={old?.prompt} required />
      <Field
        label="Repositories"
        name="repositories"
        rows={2}
        code
        initial={old?.repositories.join("\n")}
        hint="A URL on each line."
      />
      <div class="fields">
        <Field
          label="Schedule"
          name="cron"
          rows={Math.max(2, old?.cron.length ?? 0)}
          code
          initial={old?.cron.join("\n")}
          hint="One on each line, such as 30 9 * * 1-5, or @daily."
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
        <legend>GitHub's events</legend>
        <div class="row">
          {EVENTS.map((event) => (
            <Tick key={event} name={event} initial={old?.github.some((it) => it.event === event)}>
              {words(event)}
            </Tick>
          ))}
        </div>
        <small>
          People with write access trigger it, and so do bots' own pull requests. For filters, use berth routine update.
        </small>
        <Field label="Bots that can trigger it too" name="bots" initial={botsOf(old)} placeholder="coderabbitai" />
      </fieldset>
      <div class="fields">
        <Field
          label="Most dollars for a run"
          name="budget"
          type="number"
          initial={old ? old.budget.max_cost_usd : RUN_USD}
          placeholder="No limit"
          hint="A run stops at this cost. Leave it empty for no limit."
        />
        <Field
          label="Most dollars in a day"
          name="daily"
          type="number"
          initial={old ? old.limits.max_daily_cost_usd : DAILY_USD}
          placeholder="No limit"
          hint="For all runs together. Later ones are skipped until 00:00 UTC."
        />
      </div>
      <Tick name="pr" initial={old?.pr}>
        Open a pull request{old?.auto_fix && ", and auto-fix it"}
      </Tick>
    </>
  );
}

export function Routines() {
  const routines = useLoad<Routine[]>("/routines", 10);
  const environments = useLoad<Environment[]>("/environments");
  const [, navigate] = useLocation();
  const create = async (field: (name: string) => string) =>
    navigate(`/routines/${(await call<Routine>("POST", "/routines", read(field))).id}`);
  const row = (it: Routine) => [
    <Link href={`/routines/${it.id}`}>{it.name}</Link>,
    [...it.cron, ...new Set(it.github.map(({ event }) => words(event))), ...(it.has_token ? ["API"] : [])].join(", "),
    it.paused ? <Badge is="paused" /> : (it.warnings?.join(" ") ?? (it.next[0] && moment(it.next[0], it.timezone))),
  ];
  return (
    <Page title="Routines">
      <Loaded from={routines}>
        {(all) => (
          <Table
            head={["Name", "Triggers", "Next"]}
            rows={all.map(row)}
            empty="A routine is a task that starts on a schedule, by an API call or on GitHub's events. Create one below."
          />
        )}
      </Loaded>
      <Card title="New routine">
        <Loaded from={environments}>
          {(all) => (
            <Form button="Create" submit={create}>
              <Fields all={all} />
            </Form>
          )}
        </Loaded>
      </Card>
    </Page>
  );
}

function runRow(run: Run) {
  const named = (lead: string, names: string[]) => names.length > 0 && `${lead} ${names.join(", ")}`;
  return [
    run.session_id ? <Link href={`/sessions/${run.session_id}`}>{age(run.created_at)}</Link> : age(run.created_at),
    `${run.event ?? run.trigger}${run.late ? " (late)" : ""}`,
    <Badge is={run.status}>{run.fault ? `failed: ${run.fault}` : run.status}</Badge>,
    cost(run.cost_usd),
    [run.reason, named("Refused", run.refused_hosts), named("Denied", run.denied_tools)].filter(Boolean).join(". "),
  ];
}

export function RoutinePage({ id }: { id: string }) {
  const path = `/routines/${id}`;
  const routine = useLoad<Routine>(path, 10);
  const environments = useLoad<Environment[]>("/environments");
  const runs = useLoad<Run[]>(`${path}/runs`, 3);
  const [made, setMade] = useState<{ token: string; fire_url: string }>();
  const [, navigate] = useLocation();
  const actions = (it: Routine) => (
    <>
      <Action kind="primary" run={() => postOnce(`${path}/runs`, {}).then(runs.reload)}>
        Run now
      </Action>
      <Action run={() => call("POST", `${path}/${it.paused ? "resume" : "pause"}`).then(routine.reload)}>
        {it.paused ? "Resume" : "Pause"}
      </Action>
      <Action
        kind="danger"
        ask={`Delete ${it.name}? Its sessions stay.`}
        run={() => call("DELETE", path).then(() => navigate("/routines"))}
      >
        Delete
      </Action>
    </>
  );
  return (
    <Loaded from={routine}>
      {(it) => (
        <Page title={it.name} actions={actions(it)}>
          {it.paused && <p class="note warn">It is paused: {it.paused_reason}.</p>}
          {it.warnings?.map((warning) => (
            <p key={warning} class="note warn">
              {warning}
            </p>
          ))}
          <Card title="Coming times">
            {it.next.length > 0 ? (
              <ul>
                {it.next.map((time) => (
                  <li key={time}>{moment(time, it.timezone)}</li>
                ))}
              </ul>
            ) : (
              <Empty>{it.paused ? "None until it is resumed." : "None. Give it a schedule below."}</Empty>
            )}
            {it.feeds.map((feed) => (
              <p key={feed.repository} class={feed.error ? "problem" : "muted"}>
                {repository(feed.repository)}:{" "}
                {feed.error ?? (feed.polled ? "its events are polled." : "its events come by webhook.")}
              </p>
            ))}
          </Card>
          <Card title="Runs">
            <Loaded from={runs}>
              {(all) => (
                <Table
                  head={["Started", "Trigger", "Status", "Cost", "Notes"]}
                  rows={all.map(runRow)}
                  empty="None yet. Run it now to try it."
                />
              )}
            </Loaded>
          </Card>
          <Card title="Configuration">
            <Loaded from={environments}>
              {(all) => (
                <SettingsForm path={path} record={it} read={read} done="Saved." saved={routine.reload}>
                  {(shown) => <Fields old={shown} all={all} />}
                </SettingsForm>
              )}
            </Loaded>
          </Card>
          <Card title="Fire it by API">
            {made && (
              <>
                <p>The token is not shown again.</p>
                <Copy
                  label="the command"
                  text={`curl -X POST -H 'Authorization: Bearer ${made.token}' ${made.fire_url}`}
                />
              </>
            )}
            <div class="row">
              <Action
                ask={it.has_token ? "The present token will stop working." : undefined}
                run={() => call<typeof made>("POST", `${path}/token`).then(setMade).then(routine.reload)}
              >
                Make a token
              </Action>
              {it.has_token && (
                <Action
                  run={() =>
                    call("DELETE", `${path}/token`)
                      .then(() => setMade(undefined))
                      .then(routine.reload)
                  }
                >
                  Revoke
                </Action>
              )}
            </div>
          </Card>
        </Page>
      )}
    </Loaded>
  );
}
