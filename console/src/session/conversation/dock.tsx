// What stays below a conversation: what the agent is doing, and what the user can do next.
import { CircleAlert, Hand, RotateCw } from "lucide-react";
import { Link } from "wouter";
import { api, ApiError } from "../../api/client";
import { ActionButton } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { ErrorMessage, ErrorText } from "../../ui/error";
import { Spinner } from "../../ui/layout";
import { useNow } from "../../ui/time";
import type { SessionProps } from "../props";
import { Composer } from "./composer";
import { clip } from "./input";
import { causeOf } from "./notes";
import { type Activity, activityOf, elapsed, type Turns } from "./progress";

function Timer({ since }: { since: string }) {
  useNow(1000);
  return <span role="timer">{elapsed(Date.now() - Date.parse(since))}</span>;
}

const ActivityLine = ({ activity }: { activity?: Activity }) => (
  <div className={activity?.isWaiting ? "activity waiting" : "activity"}>
    {activity && (activity.isWaiting ? <Hand aria-hidden /> : <Spinner />)}
    <span role="status" className="activity-title">
      {activity?.title}
    </span>
    {activity?.detail && (
      <span className={activity.title === "Queued" ? undefined : "truncate"}>
        {activity.detail}
      </span>
    )}
    {activity?.since && <Timer since={activity.since} />}
  </div>
);

/** Why the session has failed, and what mends that. */
export function Failure({ session, isMine, log }: SessionProps) {
  const path = { id: session.session_id };
  const isInterrupted = session.code === "interrupted_before_start";
  const cause = causeOf(clip(session.error ?? "", 8000), log.events ?? []);
  const canRetry = isMine && session.can_retry;
  const retry = () => api.post("/v1/sessions/{id}/retry", { path });
  useCommands([canRetry && { title: "Retry the start", group: "Conversation", run: retry }]);
  return (
    <div className="talk-failure">
      {!isInterrupted && (
        <div className="callout bad" role="alert">
          <CircleAlert aria-hidden />
          <ErrorText error={new ApiError(cause.text, session.code ?? "unknown")} />
        </div>
      )}
      {isMine && (
        <div className="row">
          {canRetry && (
            <ActionButton kind="primary" icon={RotateCw} run={retry}>
              Retry
            </ActionButton>
          )}
          <Link className="button" href={`/environments/${session.environment_id}#setup`}>
            Open the environment
          </Link>
          {cause.hasShell && (
            <Link
              className="button"
              href={`/sessions/${path.id}/terminal`}
              state={{ opensShell: true }}
            >
              Open a terminal where it failed
            </Link>
          )}
        </div>
      )}
    </div>
  );
}

interface Props extends SessionProps {
  turns: Turns;
  onSend: () => void;
}

function NextStep({ session, isMine, turns, onSend }: Props) {
  const path = { id: session.session_id };
  if (!isMine)
    return (
      <p className="talk-closed">
        You can read this session. Only {session.owner} can send messages.
      </p>
    );
  if (session.state === "archived")
    return (
      <p className="talk-closed">
        This session is archived.
        <ActionButton small run={() => api.post("/v1/sessions/{id}/unarchive", { path })}>
          Unarchive to continue
        </ActionButton>
      </p>
    );
  return !session.can_retry && <Composer {...{ session, turns, onSend }} />;
}

export function Dock(props: Props) {
  const { session, log, turns, isMine } = props;
  const activity = activityOf(session, log.events ?? [], turns);
  if (activity?.isWaiting && isMine) activity.title = "Waiting for you";
  return (
    <div className="talk-dock">
      {session.checkpoint_error && (
        <p className="callout warn">
          <span>The latest files could not be stored. {clip(session.checkpoint_error, 300)}</span>
        </p>
      )}
      <ErrorMessage error={log.error} />
      <ActivityLine activity={activity} />
      <NextStep {...props} />
    </div>
  );
}
