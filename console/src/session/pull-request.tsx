// The card with a session's pull request, its checks and auto-fix.
import { useLocation } from "wouter-preact";
import { api } from "../api/client";
import { cost, parseLimit } from "../format";
import { useGet } from "../hooks";
import { ActionButton, Field, type FieldReader, Form } from "../ui/form";
import { Badge, Card, ExternalLink, Loaded, Table } from "../ui/layout";
import type { SessionProps } from "./page";

type AutoFixProps = Pick<SessionProps, "path"> & { onChange: () => void };

function Checks({ path }: Pick<SessionProps, "path">) {
  return (
    <Loaded from={useGet("/v1/sessions/{id}/pull-request", { path, refreshSecs: 20 })}>
      {({ url, state, checks }) => (
        <>
          <p>
            <Badge status={state} /> <ExternalLink href={url}>{url}</ExternalLink>
          </p>
          <Table
            head={["Check", "Status"]}
            rows={checks.map((check) => [
              <ExternalLink href={check.url}>{check.name}</ExternalLink>,
              <Badge status={check.status} />,
            ])}
            empty="No checks have reported on the latest commit."
          />
        </>
      )}
    </Loaded>
  );
}

// The server's default.
const AUTO_FIX_USD = 25;

function AutoFixOff({ path, onChange }: AutoFixProps) {
  const start = (field: FieldReader) =>
    api
      .put("/v1/sessions/{id}/auto-fix", { path, body: { max_cost_usd: parseLimit(field("usd")) } })
      .then(onChange);
  return (
    <Form button="Turn on auto-fix" submit={start}>
      <Field
        label="Cost limit for auto-fix (USD)"
        name="usd"
        type="number"
        initial={AUTO_FIX_USD}
        placeholder="No limit"
        hint="Auto-fix responds to failed checks and review comments, up to this total cost."
      />
    </Form>
  );
}

function AutoFixOn({ path, onChange }: AutoFixProps) {
  return (
    <div class="row">
      <ActionButton run={() => api.delete("/v1/sessions/{id}/auto-fix", { path }).then(onChange)}>
        Turn off auto-fix
      </ActionButton>
      <Loaded from={useGet("/v1/sessions/{id}/auto-fix", { path, refreshSecs: 20 })}>
        {({ settings: { max_attempts, max_cost_usd }, attempts, cost_usd }) => (
          <span class="muted">
            Auto-fix is on. It has made {attempts} of {max_attempts} attempts, and spent{" "}
            {cost(cost_usd)}
            {max_cost_usd === null ? ", with no limit" : ` of ${cost(max_cost_usd)}`}.
          </span>
        )}
      </Loaded>
    </div>
  );
}

export function PullRequest({ session, path, onChange }: SessionProps & { onChange: () => void }) {
  const [, navigate] = useLocation();
  const push = (draft: boolean) => async () => {
    await api.post("/v1/sessions/{id}/pull-request", { path, body: { draft } });
    // The push runs as a turn, so the conversation shows its progress.
    navigate(`/sessions/${session.session_id}`);
  };
  return (
    <Card title="Pull request">
      {session.pull_request && <Checks path={path} />}
      {session.pull_requests.slice(1).map((url) => (
        <p key={url}>
          <ExternalLink href={url}>{url}</ExternalLink>
        </p>
      ))}
      <div class="row">
        <ActionButton kind={session.pull_request ? undefined : "primary"} run={push(false)}>
          {session.pull_request ? "Push now" : "Create pull request"}
        </ActionButton>
        {!session.pull_request && <ActionButton run={push(true)}>Create draft</ActionButton>}
        <span class="muted">This commits and pushes the work, now and after each later turn.</span>
      </div>
      {session.pull_request &&
        session.agent === "claude" &&
        (session.auto_fix ? (
          <AutoFixOn path={path} onChange={onChange} />
        ) : (
          <AutoFixOff path={path} onChange={onChange} />
        ))}
    </Card>
  );
}
