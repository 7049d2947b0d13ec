// The session's pull request: opening it, its checks, and pushing to it.
import {
  CircleCheck,
  CircleDashed,
  CircleMinus,
  CircleX,
  GitMerge,
  GitPullRequest,
  GitPullRequestClosed,
} from "lucide-react";
import { useState } from "react";
import { hasModel } from "../../agent-traits";
import { api, ApiError } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { repositoryName, words } from "../../format";
import { ActionButton, Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { Dialog } from "../../ui/dialog";
import { ErrorMessage } from "../../ui/error";
import { Checkbox, TextField } from "../../ui/fields";
import { Form, useForm } from "../../ui/form";
import { Badge, ExternalLink, Loaded } from "../../ui/layout";
import type { SessionProps } from "../props";
import { AutoFix } from "./auto-fix";
import { count } from "./files";

/** From the most to the least urgent. */
const OUTCOMES = [
  {
    tone: "bad",
    verb: "failed",
    icon: CircleX,
    statuses: /fail|error|timed_out|action_required|cancelled/,
  },
  {
    tone: "busy",
    verb: "running",
    icon: CircleDashed,
    statuses: /queued|progress|pending|waiting|requested|expected/,
  },
  { tone: "good", verb: "passed", icon: CircleCheck, statuses: /success/ },
  { tone: "", verb: "skipped", icon: CircleMinus, statuses: /(?:)/ },
];

const rank = (check: Schemas["Check"]) =>
  OUTCOMES.findIndex((it) => it.statuses.test(check.status));
const byUrgency = (checks: Schemas["Check"][]) =>
  checks.toSorted((one, other) => rank(one) - rank(other));

const numberOf = (url: string) => `#${/\d+$/.exec(url)?.[0] ?? ""}`;

const Link = ({ url }: { url: string }) => (
  <ExternalLink href={url}>{repositoryName(url).replace(/\/pull\/(\d+)$/, "#$1")}</ExternalLink>
);

function Checks({ checks }: { checks: Schemas["Check"][] }) {
  if (checks.length === 0)
    return <p className="muted">No check has reported on the latest commit.</p>;
  return (
    <ul className="review-checks" aria-label="Checks">
      {byUrgency(checks).map((check, index) => {
        const { icon: Icon, tone } = OUTCOMES[rank(check)]!;
        return (
          <li key={index}>
            <Icon aria-hidden className={`review-tone ${tone}`} />
            <span className="truncate">
              <ExternalLink href={check.url}>{check.name}</ExternalLink>
            </span>
            <span className="muted">{words(check.status)}</span>
          </li>
        );
      })}
    </ul>
  );
}

function Create({ session, onDone }: SessionProps & { onDone: () => void }) {
  const id = session.session_id;
  const form = useForm(`pull request ${id}`, { title: "", base: "", draft: false });
  const submit = async ({ title, base, draft }: typeof form.values) => {
    const body = { title: title.trim() || null, base: base.trim() || null, draft };
    await api.post("/v1/sessions/{id}/pull-request", { path: { id }, body });
    onDone();
  };
  const titleHint = hasModel(session.agent) ? "The agent writes one" : "Made from the commits";
  return (
    <Form form={form} submit={submit} button={form.values.draft ? "Create draft" : "Create"}>
      <p className="muted">
        This commits the work and pushes it to <code>{session.branch}</code>, now and after each
        later turn.
      </p>
      <TextField label="Title" placeholder={titleHint} {...form.field("title")} />
      <TextField
        label="Base branch"
        placeholder="The branch that the session started from"
        {...form.field("base")}
      />
      <Checkbox label="Open it as a draft" {...form.field("draft")} />
    </Form>
  );
}

/** The latest push that the user asked for runs as a turn. */
function latestPush({ session, log: { events = [] } }: SessionProps) {
  const asked = events.findLast(
    (it) => it.type === "message" && it.origin?.source === "pull_request",
  );
  if (asked?.type !== "message") return {};
  const end = events.findLast((it) => it.type === "turn_finished");
  const hasFailed = end?.type === "turn_finished" && end.turn === asked.turn && end.error;
  return {
    isPushing: (session.current_turn ?? Infinity) <= asked.turn,
    failure: hasFailed ? new ApiError(end.error!, end.code ?? "unknown") : undefined,
  };
}

interface Props extends SessionProps {
  hasChanges: boolean;
  /** Called when a turn has been queued, with what to tell the user. */
  showTurn: (done: string) => void;
}

export function PullRequest({ hasChanges, showTurn, ...props }: Props) {
  const { session, isMine } = props;
  const path = { id: session.session_id };
  const url = session.pull_request;
  const [isOpen, setOpen] = useState(false);
  const status = useGet("/v1/sessions/{id}/pull-request", {
    path,
    enabled: isMine && !!url,
    refreshSecs: 20,
  });
  const { isPushing, failure } = latestPush(props);
  const canPush = isMine && session.repositories.length > 0 && session.state !== "archived";
  const isOffered = !!url || (canPush && (hasChanges || isPushing));
  const title = url ? `Pull request ${numberOf(url)}` : "Create pull request";
  useCommands([isOffered && { group: "Review", title, run: () => setOpen(true) }]);
  if (!isOffered) return null;

  const onPush = () => {
    setOpen(false);
    showTurn("The work is being pushed.");
  };
  const { state = "open", checks = [] } = status.data ?? {};
  const worst = byUrgency(checks)[0];
  const outcome = worst && state === "open" ? OUTCOMES[rank(worst)] : undefined;
  const alike = checks.filter((check) => rank(check) === rank(worst!)).length;
  const summary = outcome ? `${count(alike, "check")} ${outcome.verb}` : status.data?.state;
  const icon = { merged: GitMerge, closed: GitPullRequestClosed }[state] ?? GitPullRequest;
  return (
    <>
      {url ? (
        <Button
          small
          icon={icon}
          label={[title, summary].filter(Boolean).join(", ")}
          onClick={() => setOpen(true)}
        >
          {numberOf(url)}{" "}
          {outcome && <outcome.icon aria-hidden className={`review-tone ${outcome.tone}`} />}
          <span className="review-roomy muted">{summary}</span>
        </Button>
      ) : (
        <Button
          small
          icon={GitPullRequest}
          aria-label={title}
          disabled={isPushing}
          onClick={() => setOpen(true)}
        >
          <span className="review-roomy">{isPushing ? "Opening pull request…" : title}</span>
          <span className="review-cramped">{isPushing ? "Opening…" : "Create"}</span>
        </Button>
      )}
      <Dialog title={title} isOpen={isOpen} onClose={() => setOpen(false)}>
        <ErrorMessage error={failure} />
        {url ? (
          <>
            <div className="row spread">
              <span className="row">
                {status.data && <Badge status={state} />}
                {session.pull_requests.map((url) => (
                  <Link key={url} url={url} />
                ))}
              </span>
              {canPush && (
                <ActionButton
                  small
                  disabled={isPushing}
                  run={() => api.post("/v1/sessions/{id}/pull-request", { path }).then(onPush)}
                >
                  {isPushing ? "Pushing…" : "Push now"}
                </ActionButton>
              )}
            </div>
            {isMine && <Loaded from={status}>{({ checks }) => <Checks checks={checks} />}</Loaded>}
            {canPush && state === "open" && <AutoFix {...props} />}
          </>
        ) : (
          <Create {...props} onDone={onPush} />
        )}
      </Dialog>
    </>
  );
}
