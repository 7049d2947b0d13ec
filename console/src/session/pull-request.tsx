import { call, useLoad } from "../api";
import { Action, Badge, Card, Loaded, Outside, Table } from "../ui";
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

export function PullRequest({ session, path, changed }: SessionProps & { changed: () => void }) {
  const [, navigate] = useLocation();
  // The conversation shows how that turn goes.
  const propose = (draft: boolean) => () => call("POST", `${path}/pull-request`, { draft }).then(() => navigate(path));
  const toggle = () =>
    (session.auto_fix ? call("DELETE", `${path}/auto-fix`) : call("PUT", `${path}/auto-fix`, {})).then(changed);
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
        {session.pull_request && session.agent === "claude" ? (
          <>
            <Action run={toggle}>Switch auto-fix {session.auto_fix ? "off" : "on"}</Action>
            <span class="muted">
              {session.auto_fix ? "Auto-fix is on. It answers" : "Auto-fix can answer"} failed checks and review
              comments.
            </span>
          </>
        ) : (
          <span class="muted">This commits and pushes the work, now and after each later turn.</span>
        )}
      </div>
    </Card>
  );
}
