// All that there is to know about a session.
import { Fragment, type ReactNode } from "react";
import { Link } from "wouter";
import { agentTitle, hasModel } from "../agent-traits";
import { cost, dateTime, repositoryName } from "../format";
import { providerTitle } from "../settings/providers";
import { CopyButton } from "../ui/copy";
import { ExternalLink } from "../ui/layout";
import { formatDuration } from "../ui/units";
import { hasCheckout } from "./panes";
import type { SessionProps } from "./props";

const copyable = (text: string, label: string) => (
  <span className="session-copyable">
    <code>{text}</code> <CopyButton {...{ text, label }} />
  </span>
);

export function Details({ session, isMine }: SessionProps) {
  const { usage, budget } = session;
  // Another user's environment, routine and sessions are private.
  const link = (href: string, text: string) => (isMine ? <Link href={href}>{text}</Link> : text);
  const links = (urls: string[], name: (url: string) => string) =>
    urls.length > 0 &&
    urls.map((url) => (
      <div key={url}>
        <ExternalLink href={url}>{name(url)}</ExternalLink>
      </div>
    ));
  const tokens = (count = 0) => count.toLocaleString("en");
  const limits = [
    budget.max_cost_usd && cost(budget.max_cost_usd),
    budget.max_time_secs && `${formatDuration(budget.max_time_secs)} of turns`,
  ];
  const facts: Record<string, ReactNode> = {
    Title: <bdi>{session.title}</bdi>,
    Owner: `${session.owner}${session.shared ? ", who shares it with the team" : ""}`,
    Environment: link(`/environments/${session.environment_id}`, session.environment),
    Agent: agentTitle(session.agent),
    Provider: session.provider && providerTitle(session.provider),
    Model: session.model,
    Connectors: session.connectors.join(", "),
    Upload: session.upload?.name,
    Repositories: links(session.repositories, repositoryName),
    Branch: hasCheckout(session) && copyable(session.branch, "the branch's name"),
    "Started from": session.ref && <code>{session.ref.replace(/^refs\/heads\//, "")}</code>,
    "Pull requests": links(session.pull_requests, (url) =>
      repositoryName(url).replace(/\/(?:pulls?|-\/merge_requests)\/(?=\d+$)/, "#"),
    ),
    Routine: session.routine_id && link(`/routines/${session.routine_id}`, "Started by a routine"),
    "Forked from":
      session.forked_from && link(`/sessions/${session.forked_from}`, "Its parent session"),
    Cost: hasModel(session.agent) && cost(usage.cost_usd ?? 0),
    Tokens:
      hasModel(session.agent) &&
      `${tokens(usage.input_tokens)} in, ${tokens(usage.output_tokens)} out, ${tokens(usage.cache_read_tokens)} from the cache`,
    "Sandbox time": formatDuration(Math.round(usage.sandbox_seconds ?? 0)),
    Limits: limits.filter(Boolean).join(" and ") || "None",
    Suspended: session.suspended_because,
    "Last checkpoint": session.checkpoint_error && `Not stored: ${session.checkpoint_error}`,
    Created: dateTime(session.created_at),
    Id: copyable(session.session_id, "the session's id"),
  };
  return (
    <dl className="session-details">
      {Object.entries(facts).map(
        ([name, value]) =>
          value && (
            <Fragment key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </Fragment>
          ),
      )}
    </dl>
  );
}
