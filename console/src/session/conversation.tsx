import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Link } from "wouter-preact";
import { call, postOnce, useDraft } from "../api";
import { plain, words } from "../format";
import { Markdown } from "../markdown";
import type { Event } from "../types";
import { Action, Empty, Form, Outside, Problem } from "../ui";
import type { SessionProps } from "./page";
import { PromptCard } from "./prompt";
import type { Log } from "./stream";
import { Timeline } from "./timeline";

type Entry = Event & {
  result?: { text: string; is_error: boolean };
  /** For a turn's end that follows a later message, the words that say which turn it is. */
  which?: string;
};

/** Longer than a double click, after which the button may stand for the next turn. */
const INTERRUPT_PAUSE_MS = 2000;

/** A piece of output is no longer joined to one of this length, so that a long one is not drawn again and again. */
const MAX_JOINED = 100_000;

/** Joins the pieces of a reply, and puts each tool's result with its call. */
function fold(events: Event[]): Entry[] {
  const entries: Entry[] = [];
  const calls = new Map<string, Entry>();
  const messages = new Map<number, string>();
  let latest = 0;
  for (const event of events) {
    const last = entries.at(-1);
    if (event.type === "message") messages.set((latest = event.turn), event.text);
    const isPiece = event.type === "output" || event.type === "git_output";
    if (isPiece && last?.type === event.type && last.text.length < MAX_JOINED) {
      last.text += event.text;
    } else if (event.type === "tool_result") {
      Object.assign(calls.get(event.id) ?? {}, { result: event });
    } else if ((event.type === "turn_finished" || event.type === "turn_lost") && event.turn < latest) {
      const text = messages.get(event.turn);
      const which = text ? ` for “${text.slice(0, 60)}${text.length > 60 ? "…" : ""}”` : " for an earlier message";
      entries.push({ ...event, which });
    } else if (!["agent", "step_output", "step_progress", "checkpointed", "export", "exported"].includes(event.type)) {
      entries.push({ ...event });
      if (event.type === "tool_use") calls.set(event.id, entries.at(-1)!);
    }
  }
  return entries;
}

function summary(input: unknown): string {
  const fields = Object(input);
  return (
    ["command", "file_path", "pattern", "url", "query", "description"]
      .map((key) => fields[key])
      .find((value) => typeof value === "string") ?? ""
  );
}

function Item({ entry, isShell }: { entry: Entry; isShell: boolean }) {
  switch (entry.type) {
    case "message":
      return (
        <div class={`message ${isShell ? "code" : ""}`}>
          {entry.origin && <small>Started by: {words(entry.origin.source)}</small>}
          {entry.text}
          {entry.origin?.text && (
            <details>
              <summary>What came with it</summary>
              <pre>{entry.origin.text}</pre>
            </details>
          )}
        </div>
      );
    case "output":
      return isShell ? <pre>{plain(entry.text)}</pre> : <Markdown text={entry.text} />;
    case "git_output":
      return <pre>{plain(entry.text)}</pre>;
    case "tool_use":
      return (
        <details class={`tool ${entry.result?.is_error ? "failed" : ""}`}>
          <summary>
            <strong>{entry.tool}</strong> {entry.result?.is_error && "failed"} <code>{summary(entry.input)}</code>
          </summary>
          <pre>{JSON.stringify(entry.input, null, 2)}</pre>
          {entry.result && <pre>{plain(entry.result.text) || "It gave no output."}</pre>}
        </details>
      );
    case "answer":
      return (
        <p class="note">
          {entry.allow
            ? Object.values(entry.answers)
                .map((text) => `Answered: ${text}`)
                .join(". ") || "Allowed."
            : "Denied."}
        </p>
      );
    case "turn_finished":
      if (entry.error === "the turn was interrupted") return <p class="note">The turn{entry.which} was interrupted.</p>;
      return entry.exit_code === 0 ? null : (
        <p class="note bad">
          The turn{entry.which} failed: {entry.error ?? `status ${entry.exit_code}`}
        </p>
      );
    case "pull_request":
      return (
        <p class="note">
          Pull request: <Outside href={entry.url}>{entry.url}</Outside>
        </p>
      );
    case "turn_lost":
      return (
        <p class="note bad">
          The turn{entry.which} did not finish: {entry.reason}
        </p>
      );
    case "retried":
      return <p class="note">Trying again, with the environment's current settings.</p>;
    case "suspended":
      return <p class="note">Suspended: {entry.reason}</p>;
    case "forked":
      return <p class="note">Forked from another session, with its files and conversation.</p>;
    case "notice":
    case "auto_fix":
      return <p class="note">{entry.message}</p>;
    case "egress_denied":
    case "limit_reached":
    case "checkpoint_failed":
      return <p class="note warn">{entry.message}</p>;
    default:
      return null;
  }
}

function activity({ state, becomes, background_jobs, current_turn }: SessionProps["session"]): string | false {
  if (becomes) return `Storing its files. It will then be ${becomes}.`;
  if (background_jobs && current_turn === null) return "Background jobs are running. You can still send a message.";
  return state === "running" && "Working…";
}

function Composer({ session, path }: SessionProps) {
  const [text, setText] = useDraft(`message ${path}`, "");
  const latest = useRef(text);
  latest.current = text;
  // What has been typed since stays.
  const send = () => postOnce(`${path}/messages`, { text }).then(() => latest.current === text && setText(""));
  // It names the turn that the page shows, so a late click cannot end the next one.
  const turn = session.current_turn;
  const isBusy = ["queued", "starting", "running", "needs_input"].includes(session.state) && !session.becomes;
  const [isPaused, setPaused] = useState(false);
  const stop = async () => {
    await call("POST", `${path}/interrupt`, { turn });
    setPaused(true);
    setTimeout(() => setPaused(false), INTERRUPT_PAUSE_MS);
  };
  const interrupt =
    isBusy &&
    (isPaused ? (
      <button type="button" disabled>
        Interrupting…
      </button>
    ) : session.background_jobs && turn == null ? (
      <Action run={() => call("POST", `${path}/suspend`)}>Stop jobs and suspend</Action>
    ) : (
      <Action run={stop}>Interrupt</Action>
    ));
  return (
    <Form
      button="Send"
      submit={send}
      beside={
        <>
          {interrupt}
          <small class="keys">Ctrl+Enter sends</small>
        </>
      }
    >
      <textarea
        aria-label="Message"
        placeholder={session.agent === "shell" ? "A command" : "A follow-up"}
        rows={2}
        required
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
    </Form>
  );
}

/** Keeps the end in view, unless the reader has scrolled away from it. */
function useFollowing(length: unknown[]) {
  const isAtEnd = useRef(true);
  useEffect(() => {
    const note = () => void (isAtEnd.current = document.documentElement.scrollHeight - scrollY - innerHeight < 80);
    addEventListener("scroll", note);
    return () => removeEventListener("scroll", note);
  }, []);
  useLayoutEffect(() => void (isAtEnd.current && scrollTo(0, document.documentElement.scrollHeight)), length);
}

export function Conversation({ log, ...props }: SessionProps & { log: Log }) {
  const { session, path, isMine } = props;
  const { events = [] } = log;
  const entries = useMemo(() => fold(events), [events]);
  useFollowing([events.at(-1)?.seq, session.last_event]);
  return (
    <>
      <Timeline {...props} events={events} />
      {(events[0]?.seq ?? 1) > 1 && (
        <p class="empty">
          <Action run={log.loadEarlier}>Show earlier</Action>
        </p>
      )}
      {!log.events && !log.trouble && <Empty>Loading…</Empty>}
      <section class="conversation" aria-label="Conversation">
        {entries.map((entry) => (
          <Item key={entry.seq} entry={entry} isShell={session.agent === "shell"} />
        ))}
      </section>
      {session.waiting && <p class="note warn">Queued: {session.waiting}</p>}
      {activity(session) && <p class="note working">{activity(session)}</p>}
      {session.checkpoint_error && <p class="note warn">Its latest files are not stored: {session.checkpoint_error}</p>}
      {session.error && <Problem error={new Error(`The session failed: ${session.error}`)} />}
      {isMine && session.state === "failed" && (
        <div class="row">
          <Action run={() => call("POST", `${path}/retry`)}>Retry</Action>
          <Link href={`/environments/${session.environment_id}`}>Edit the environment</Link>
        </div>
      )}
      {isMine && session.prompts.map((prompt) => <PromptCard key={prompt.request_id} prompt={prompt} path={path} />)}
      <div class={session.prompts.length > 0 ? "" : "dock"}>
        <Problem error={log.trouble} />
        {!isMine ? (
          <Empty>You can read this session. Only {session.owner} can send to it.</Empty>
        ) : session.state === "archived" ? (
          <Empty>It is archived. Unarchive it to go on.</Empty>
        ) : (
          <Composer {...props} />
        )}
      </div>
    </>
  );
}
