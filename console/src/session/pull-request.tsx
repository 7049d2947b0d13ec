import { call, useLoad } from "../api";
import { cost, limit } from "../format";
import type { AutoFixStatus } from "../types";
import { Action, Badge, Card, Field, Form, Loaded, Outside, Table } from "../ui";
import type { SessionProps } from "./page";
import { useLocation } from "wouter-preact";

interface Status {
  url: string;
  state: string;
  checks: { name: string; status: string; url: string }[];
}

function Checks({ path }: { path: string }) {
  return (
    <Loaded from={useLoad<Status>(`${path}/pull-request`, 20)}>
      {({ url, state, checks }) => (
        <>
          <p>
            <Badge is={state} /> <Outside href={url}>{url}</Outside>
          </p>
          <Table
            head={["Check", "Status"]}
            rows={checks.map((it) => [<Outside href={it.url}>{it.name}</Outside>, <Badge is={it.status} />])}
            empty="No check has reported on its latest commit."
          />
        </>
      )}
    </Loaded>
  );
}

// The server's default.
const AUTO_FIX_USD = 25;

function AutoFixOff({ path, changed }: { path: string; changed: () => void }) {
  const start = (field: (name: string) => string) =>
    call("PUT", path, { max_cost_usd: limit(field("usd")) }).then(changed);
  return (
    <Form button="Switch auto-fix on" submit={start}>
      <Field
        label="Most dollars for auto-fix"
        name="usd"
        type="number"
        initial={AUTO_FIX_USD}
        placeholder="No limit"
        hint="Auto-fix answers failed checks and review comments. It stops once its turns have cost this much together."
      />
    </Form>
  );
}

function AutoFixOn({ path, changed }: { path: string; changed: () => void }) {
  return (
    <div class="row">
      <Action run={() => call("DELETE", path).then(changed)}>Switch auto-fix off</Action>
      <Loaded from={useLoad<AutoFixStatus>(path, 20)}>
        {({ settings: { max_attempts, max_cost_usd }, attempts, cost_usd }) => (
          <span class="muted">
            Auto-fix is on. It has made {attempts} of {max_attempts} attempts, and spent {cost(cost_usd)}
            {max_cost_usd === null ? ", with no limit" : ` of ${cost(max_cost_usd)}`}.
          </span>
        )}
      </Loaded>
    </div>
  );
}

export function PullRequest({ session, path, changed }: SessionProps & { changed: () => void }) {
  const [, navigate] = useLocation();
  // The conversation shows how that turn goes.
  const propose = (draft: boolean) => () => call("POST", `${path}/pull-request`, { draft }).then(() => navigate(path));
  return (
    <Card title="Pull request">
      {session.pull_request && <Checks path={path} />}
      {session.pull_requests.slice(1).map((url) => (
        <p key={url}>
          <Outside href={url}>{url}</Outside>
        </p>
      ))}
      <div class="row">
        <Action kind={session.pull_request ? undefined : "primary"} run={propose(false)}>
          {session.pull_request ? "Push now" : "Create pull request"}
        </Action>
        {!session.pull_request && <Action run={propose(true)}>Create draft</Action>}
        <span class="muted">This commits and pushes the work, now and after each later turn.</span>
      </div>
      {session.pull_request &&
        session.agent === "claude" &&
        (session.auto_fix ? (
          <AutoFixOn path={`${path}/auto-fix`} changed={changed} />
        ) : (
          <AutoFixOff path={`${path}/auto-fix`} changed={changed} />
        ))}
    </Card>
  );
}
