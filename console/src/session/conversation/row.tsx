// Shows one row of a conversation.
import {
  Brain,
  Check,
  Circle,
  CircleCheck,
  CircleDot,
  Container,
  GitCommitHorizontal,
  GitFork,
  GitPullRequest,
  ListTodo,
  Minus,
  TriangleAlert,
  X,
} from "lucide-react";
import { memo, use } from "react";
import { Link } from "wouter";
import { AttachmentList, ShownSession } from "../../attachments/list";
import { ApiError } from "../../api/client";
import { useGet } from "../../api/queries";
import { duration } from "../../format";
import { Output } from "../../ui/ansi";
import { ErrorText } from "../../ui/error";
import { ExternalLink, Spinner } from "../../ui/layout";
import { Markdown } from "../../ui/markdown";
import { CallView, Lookups } from "./call";
import { Disclosure } from "./disclosure";
import { clip } from "./input";
import { STEP_TITLES } from "./progress";
import type { Call, Row, RowOf, StartStep, Todo } from "./rows";

function Todos({ todos }: { todos: Todo[] }) {
  const done = todos.filter((todo) => todo.status === "completed").length;
  return (
    <Disclosure
      icon={ListTodo}
      title="To-do list"
      subject={`${done} of ${todos.length} done`}
      isOpen
    >
      <ul className="todos">
        {todos.map(({ text, status }, index) => {
          const [Icon, name] =
            status === "completed"
              ? [CircleCheck, "done"]
              : status === "in_progress"
                ? [CircleDot, "doing"]
                : [Circle, "pending"];
          return (
            <li key={index} className={name}>
              <Icon role="img" aria-label={name} />
              {text}
            </li>
          );
        })}
      </ul>
    </Disclosure>
  );
}

function Step({ step, isOver }: { step: StartStep; isOver: boolean }) {
  const { name, status, ms = 0, label, log } = step;
  const Icon = status === "failed" ? X : !status || status === "skipped" ? Minus : Check;
  const outcome = status === "done" ? duration(ms) : (status ?? (isOver ? "stopped" : label));
  return (
    <li className={status}>
      <div className="start-step">
        {status || isOver ? <Icon aria-hidden /> : <Spinner />}
        {STEP_TITLES[name]?.[1] ?? name} <span className="muted truncate">{outcome}</span>
      </div>
      {log.trim() && (
        <div className="call-panel">
          <Output text={log} lines={status === "failed" ? 24 : 8} />
        </div>
      )}
    </li>
  );
}

function Start({ row: { steps, isOver } }: { row: RowOf<"start"> }) {
  const isReady = steps.at(-1)?.name === "agent" && steps.at(-1)?.status === "done";
  const ms = steps.reduce((sum, step) => sum + (step.ms ?? 0), 0);
  return (
    <Disclosure
      icon={Container}
      title={isReady ? "Started" : isOver ? "Did not start" : "Starting"}
      subject={isReady && `in ${duration(ms)}`}
      isOpen={!isReady}
    >
      <ol className="start-steps">
        {steps.map((step, index) => (
          <Step key={index} {...{ step, isOver }} />
        ))}
      </ol>
    </Disclosure>
  );
}

function Fork({ row: { from, turn } }: { row: RowOf<"fork"> }) {
  const { data: parent, error } = useGet("/v1/sessions/{id}", { path: { id: from } });
  const isGone = error instanceof ApiError && error.status === 404;
  return (
    <p className="talk-divider">
      <GitFork aria-hidden />
      <span>
        Forked from{" "}
        {isGone ? (
          "a session that is deleted or private. Its turns cannot be shown, but the agent has them"
        ) : (
          <Link href={`/sessions/${from}`}>{parent?.title ?? "another session"}</Link>
        )}
        {!!turn && !isGone && `, after turn ${turn}`}
      </span>
    </p>
  );
}

function Note({ row: { text, tone, code } }: { row: RowOf<"note"> }) {
  const id = use(ShownSession);
  if (!tone) return <p className="talk-note">{clip(text, 4000)}</p>;
  if (code === "egress_denied" && text.includes("To allow it"))
    return (
      <p className={`talk-note ${tone}`}>
        <TriangleAlert aria-hidden />
        <span>
          {clip(text.split("To allow it")[0]!, 4000)}
          <Link href={`/sessions/${id}/network`}>See the refused hosts</Link>
        </span>
      </p>
    );
  return (
    <p className={`talk-note ${tone}`}>
      <TriangleAlert aria-hidden />
      <ErrorText error={new ApiError(clip(text, 4000), code ?? "unknown")} />
    </p>
  );
}

function Content({ row, isShell }: { row: Row; isShell: boolean }) {
  switch (row.kind) {
    case "reply":
      return isShell ? <Output text={row.text} lines={300} /> : <Markdown text={row.text} />;
    case "thinking":
      return (
        <Disclosure icon={Brain} title="Thought" subject={clip(row.text, 200)}>
          <div className="muted">
            <Markdown text={row.text} />
          </div>
        </Disclosure>
      );
    case "git":
      return (
        <Disclosure icon={GitCommitHorizontal} title="Git" isOpen>
          <div className="call-panel">
            <Output text={row.text} lines={8} />
          </div>
        </Disclosure>
      );
    case "call":
      // Its prompt shows it.
      return (
        row.call.status !== "asking" && (
          <>
            <CallView call={row.call} />
            <Images calls={[row.call]} />
          </>
        )
      );
    case "lookups":
      return (
        <>
          <Lookups calls={row.calls} />
          <Images calls={row.calls} />
        </>
      );
    case "todos":
      return <Todos todos={row.todos} />;
    case "start":
      return <Start row={row} />;
    case "note":
      return <Note row={row} />;
    case "fork":
      return <Fork row={row} />;
    case "pull request":
      return (
        <p className="talk-note">
          <GitPullRequest aria-hidden />
          <span>
            Pull request <ExternalLink href={row.url}>{row.url}</ExternalLink>
          </span>
        </p>
      );
  }
}

export const RowView = memo(
  (props: { row: Row; isShell: boolean }) => (
    <div className="talk-row" data-row={props.row.key} data-kind={props.row.kind}>
      <Content {...props} />
    </div>
  ),
  // A to-do list also changes when earlier events are loaded.
  ({ row: old }, { row }) =>
    old.version === row.version && old.kind === row.kind && row.kind !== "todos",
);

/** What the calls returned stays in view, even while they are folded. */
function Images({ calls }: { calls: Call[] }) {
  const shown = calls.flatMap((call) => [call, ...call.calls]).filter((call) => call.images);
  const files = shown.flatMap((call) => call.images!);
  return (
    files.length > 0 && (
      <div className="fold-body">
        <AttachmentList files={files} source={shown[0]!.source} />
      </div>
    )
  );
}
