// A session's Conversation tab: its entries, its prompts and the message box.
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { Link } from "wouter-preact";
import { api, postOnce, ApiError } from "../api/client";
import type { Session } from "../api/types";
import { useDraft } from "../hooks";
import { ActionButton, Form } from "../ui/form";
import { Empty, ErrorMessage } from "../ui/layout";
import { EntryView, toEntries } from "./entries";
import type { SessionProps } from "./page";
import { PromptCard } from "./prompt";
import type { Log } from "./stream";
import { Timeline } from "./timeline";

/** How long Interrupt is disabled after a click, so that a second one cannot end the next turn. */
const INTERRUPT_PAUSE_MS = 2000;

function activity({ state, becomes, background_jobs, current_turn }: Session): string | false {
  if (becomes) return `Storing the session's files. It will then be ${becomes}.`;
  if (background_jobs && current_turn === null)
    return "Background jobs are running. You can still send a message.";
  return state === "running" && "Working…";
}

function Composer({ session, path }: SessionProps) {
  const [text, setText] = useDraft(`message ${path.id}`, "");
  const latest = useRef(text);
  latest.current = text;
  const send = async () => {
    await postOnce("/v1/sessions/{id}/messages", { path, body: { text } });
    // Keep the text if the user has edited it in the meantime.
    if (latest.current === text) setText("");
  };
  // An interrupt names the turn that the page shows, so a late click cannot end the next one.
  const turn = session.current_turn;
  const isBusy =
    ["queued", "starting", "running", "needs_input"].includes(session.state) && !session.becomes;
  const [isPaused, setPaused] = useState(false);
  const stop = async () => {
    await api.post("/v1/sessions/{id}/interrupt", { path, body: { turn } });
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
      <ActionButton run={() => api.post("/v1/sessions/{id}/suspend", { path })}>
        Stop jobs and suspend
      </ActionButton>
    ) : (
      <ActionButton run={stop}>Interrupt</ActionButton>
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
        placeholder={session.agent === "shell" ? "Enter a command" : "Write a message"}
        rows={2}
        required
        value={text}
        onInput={(event) => setText(event.currentTarget.value)}
      />
    </Form>
  );
}

/** Scrolls to the bottom when `dependencies` change, unless the user has scrolled up. */
function useAutoScroll(dependencies: unknown[]) {
  const isAtEnd = useRef(true);
  useEffect(() => {
    const onScroll = () =>
      void (isAtEnd.current = document.documentElement.scrollHeight - scrollY - innerHeight < 80);
    addEventListener("scroll", onScroll);
    return () => removeEventListener("scroll", onScroll);
  }, []);
  useLayoutEffect(
    () => void (isAtEnd.current && scrollTo(0, document.documentElement.scrollHeight)),
    dependencies,
  );
}

export function Conversation({ log, ...props }: SessionProps & { log: Log }) {
  const { session, path, isMine } = props;
  const { events = [] } = log;
  const entries = useMemo(() => toEntries(events), [events]);
  useAutoScroll([events.at(-1)?.seq, session.last_event]);
  return (
    <>
      <Timeline {...props} events={events} />
      {(events[0]?.seq ?? 1) > 1 && (
        <p class="empty">
          <ActionButton run={log.loadEarlier}>Show earlier</ActionButton>
        </p>
      )}
      {!log.events && !log.error && <Empty>Loading…</Empty>}
      <section class="conversation" aria-label="Conversation">
        {entries.map((entry) => (
          <EntryView key={entry.seq} entry={entry} isShell={session.agent === "shell"} />
        ))}
      </section>
      {session.waiting && <p class="note warn">Queued: {session.waiting}</p>}
      {activity(session) && <p class="note working">{activity(session)}</p>}
      {session.checkpoint_error && (
        <p class="note warn">The latest files could not be stored: {session.checkpoint_error}</p>
      )}
      {session.error && (
        <ErrorMessage
          error={new ApiError(`The session failed: ${session.error}`, session.code ?? "unknown")}
        />
      )}
      {isMine && session.state === "failed" && (
        <div class="row">
          <ActionButton run={() => api.post("/v1/sessions/{id}/retry", { path })}>
            Retry
          </ActionButton>
          <Link href={`/environments/${session.environment_id}`}>Edit the environment</Link>
        </div>
      )}
      {isMine &&
        session.prompts.map((prompt) => (
          <PromptCard key={prompt.request_id} prompt={prompt} path={path} />
        ))}
      <div class={session.prompts.length > 0 ? "" : "dock"}>
        <ErrorMessage error={log.error} />
        {!isMine ? (
          <Empty>You can read this session. Only {session.owner} can send messages.</Empty>
        ) : session.state === "archived" ? (
          <Empty>This session is archived. Unarchive it to continue.</Empty>
        ) : (
          <Composer {...props} />
        )}
      </div>
    </>
  );
}
