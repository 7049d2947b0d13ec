// The list of routines, and the page of one routine.
import { useState } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { api, postOnce } from "../api/client";
import type { Routine, Schemas } from "../api/types";
import { age, cost, dateTime, repositoryName, words } from "../format";
import { useGet } from "../hooks";
import { Copy } from "../ui/copy";
import { ActionButton, type FieldReader, Form } from "../ui/form";
import { Badge, Card, Empty, Loaded, Page, Table } from "../ui/layout";
import { SettingsForm } from "../ui/settings-form";
import { readRoutine, RoutineFields } from "./routine-form";

export function Routines() {
  const routines = useGet("/v1/routines", { refreshSecs: 10 });
  const environments = useGet("/v1/environments");
  const [, navigate] = useLocation();
  const create = async (field: FieldReader) => {
    const { id } = await api.post("/v1/routines", { body: readRoutine(field) });
    navigate(`/routines/${id}`);
  };
  const row = (routine: Routine) => [
    <Link href={`/routines/${routine.id}`}>{routine.name}</Link>,
    [
      ...routine.cron,
      ...new Set(routine.github.map(({ event }) => words(event))),
      ...(routine.has_token ? ["API"] : []),
    ].join(", "),
    routine.paused ? (
      <Badge status="paused" />
    ) : (
      (routine.warnings?.join(" ") ??
      (routine.next[0] && dateTime(routine.next[0], routine.timezone)))
    ),
  ];
  return (
    <Page title="Routines">
      <Loaded from={routines}>
        {(all) => (
          <Table
            head={["Name", "Triggers", "Next"]}
            rows={all.map(row)}
            empty="A routine runs on a schedule, an API call or a GitHub event. Create one below."
          />
        )}
      </Loaded>
      <Card title="New routine">
        <Loaded from={environments}>
          {(all) => (
            <Form button="Create" submit={create}>
              <RoutineFields environments={all} />
            </Form>
          )}
        </Loaded>
      </Card>
    </Page>
  );
}

function runRow(run: Schemas["Run"]) {
  const named = (label: string, names: string[]) =>
    names.length > 0 && `${label} ${names.join(", ")}`;
  return [
    run.session_id ? (
      <Link href={`/sessions/${run.session_id}`}>{age(run.created_at)}</Link>
    ) : (
      age(run.created_at)
    ),
    `${run.event ?? run.trigger}${run.late ? " (late)" : ""}`,
    <Badge status={run.status}>{run.fault ? `failed: ${run.fault}` : run.status}</Badge>,
    cost(run.cost_usd),
    [
      run.reason,
      named("Denied hosts:", run.refused_hosts),
      named("Denied tools:", run.denied_tools),
    ]
      .filter(Boolean)
      .join(". "),
  ];
}

const fireCommand = ({ token, fire_url }: Schemas["RoutineToken"]) =>
  `curl -X POST -H 'Authorization: Bearer ${token}' ${fire_url}`;

export function RoutinePage({ id }: { id: string }) {
  const path = { routine: id };
  const loading = useGet("/v1/routines/{routine}", { path, refreshSecs: 10 });
  const environments = useGet("/v1/environments");
  const runs = useGet("/v1/routines/{routine}/runs", { path, refreshSecs: 3 });
  const [newToken, setNewToken] = useState<Schemas["RoutineToken"]>();
  const [, navigate] = useLocation();
  const runNow = () =>
    postOnce("/v1/routines/{routine}/runs", { path, body: {} }).then(runs.reload);
  const post = (action: "pause" | "resume") =>
    api.post(`/v1/routines/{routine}/${action}`, { path }).then(loading.reload);
  const remove = () =>
    api.delete("/v1/routines/{routine}", { path }).then(() => navigate("/routines"));
  const createToken = async () => {
    setNewToken(await api.post("/v1/routines/{routine}/token", { path }));
    loading.reload();
  };
  const revokeToken = async () => {
    await api.delete("/v1/routines/{routine}/token", { path });
    setNewToken(undefined);
    loading.reload();
  };
  const actions = (routine: Routine) => (
    <>
      <ActionButton kind="primary" run={runNow}>
        Run now
      </ActionButton>
      <ActionButton run={() => post(routine.paused ? "resume" : "pause")}>
        {routine.paused ? "Resume" : "Pause"}
      </ActionButton>
      <ActionButton
        kind="danger"
        confirmation={`Delete ${routine.name}? Its sessions are kept.`}
        run={remove}
      >
        Delete
      </ActionButton>
    </>
  );
  return (
    <Loaded from={loading}>
      {(routine) => (
        <Page title={routine.name} actions={actions(routine)}>
          {routine.paused && (
            <p class="note warn">This routine is paused: {routine.paused_reason}.</p>
          )}
          {routine.warnings?.map((warning) => (
            <p key={warning} class="note warn">
              {warning}
            </p>
          ))}
          <Card title="Next runs">
            {routine.next.length > 0 ? (
              <ul>
                {routine.next.map((time) => (
                  <li key={time}>{dateTime(time, routine.timezone)}</li>
                ))}
              </ul>
            ) : (
              <Empty>
                {routine.paused
                  ? "None until the routine is resumed."
                  : "None. Add a schedule below."}
              </Empty>
            )}
            {routine.feeds.map((feed) => (
              <p key={feed.repository} class={feed.error ? "error" : "muted"}>
                {repositoryName(feed.repository)}:{" "}
                {feed.error ??
                  (feed.polled ? "berth polls for events." : "events arrive by webhook.")}
              </p>
            ))}
          </Card>
          <Card title="Runs">
            <Loaded from={runs}>
              {(all) => (
                <Table
                  head={["Started", "Trigger", "Status", "Cost", "Notes"]}
                  rows={all.map(runRow)}
                  empty="No runs yet. Choose Run now to try the routine."
                />
              )}
            </Loaded>
          </Card>
          <Card title="Configuration">
            <Loaded from={environments}>
              {(all) => (
                <SettingsForm
                  record={routine}
                  read={readRoutine}
                  load={() => api.get("/v1/routines/{routine}", { path })}
                  save={(body) => api.patch("/v1/routines/{routine}", { path, body })}
                  done="Saved."
                  onSaved={loading.reload}
                >
                  {(shown) => <RoutineFields old={shown} environments={all} />}
                </SettingsForm>
              )}
            </Loaded>
          </Card>
          <Card title="Start a run by API">
            {newToken && (
              <>
                <p>The token is not shown again.</p>
                <Copy label="the command" text={fireCommand(newToken)} />
              </>
            )}
            <div class="row">
              <ActionButton
                confirmation={
                  routine.has_token
                    ? "Create a new token? The current token will stop working."
                    : undefined
                }
                run={createToken}
              >
                Create token
              </ActionButton>
              {routine.has_token && <ActionButton run={revokeToken}>Revoke</ActionButton>}
            </div>
          </Card>
        </Page>
      )}
    </Loaded>
  );
}
