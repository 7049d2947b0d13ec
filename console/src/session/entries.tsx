// Turns a session's events into the entries of its conversation, and renders each entry.
import type { StoredEvent } from "../api/types";
import { stripAnsi, words } from "../format";
import { Code, ExternalLink } from "../ui/layout";
import { Markdown } from "../ui/markdown";

type Entry = StoredEvent & {
  result?: { text: string; is_error: boolean };
  /** Words that identify a turn, if its end is shown below a later message. */
  which?: string;
};

/** Output stops being appended to an entry of this length, to limit the cost of re-rendering. */
const MAX_JOINED = 100_000;

/** These events are not shown, and do not split the output around them. */
const SKIPPED: StoredEvent["type"][] = [
  "agent",
  "step_output",
  "step_progress",
  "checkpointed",
  "export",
  "exported",
];

/** Joins consecutive chunks of output, and attaches each tool's result to its call. */
export function toEntries(events: StoredEvent[]): Entry[] {
  const entries: Entry[] = [];
  const calls = new Map<string, Entry>();
  const messages = new Map<number, string>();
  let latestTurn = 0;
  for (const event of events) {
    const last = entries.at(-1);
    if (event.type === "message") {
      latestTurn = event.turn;
      messages.set(event.turn, event.text);
    }
    const isOutput = event.type === "output" || event.type === "git_output";
    if (isOutput && last?.type === event.type && last.text.length < MAX_JOINED) {
      last.text += event.text;
    } else if (event.type === "tool_result") {
      Object.assign(calls.get(event.id) ?? {}, { result: event });
    } else if (
      (event.type === "turn_finished" || event.type === "turn_lost") &&
      event.turn < latestTurn
    ) {
      const text = messages.get(event.turn);
      const which = text
        ? ` for “${text.slice(0, 60)}${text.length > 60 ? "…" : ""}”`
        : " for an earlier message";
      entries.push({ ...event, which });
    } else if (!SKIPPED.includes(event.type)) {
      entries.push({ ...event });
      if (event.type === "tool_use") calls.set(event.id, entries.at(-1)!);
    }
  }
  return entries;
}

/** The argument that best describes a tool call. */
function summary(input: unknown): string {
  const fields = Object(input);
  return (
    ["command", "file_path", "pattern", "url", "query", "description"]
      .map((key) => fields[key])
      .find((value) => typeof value === "string") ?? ""
  );
}

export function EntryView({ entry, isShell }: { entry: Entry; isShell: boolean }) {
  switch (entry.type) {
    case "message":
      return (
        <div class={`message ${isShell ? "code" : ""}`}>
          {entry.origin && <small>Started by: {words(entry.origin.source)}</small>}
          {entry.text}
          {entry.origin?.text && (
            <details>
              <summary>Trigger data</summary>
              <pre>{entry.origin.text}</pre>
            </details>
          )}
        </div>
      );
    case "output":
      return isShell ? <pre>{stripAnsi(entry.text)}</pre> : <Markdown text={entry.text} />;
    case "git_output":
      return <pre>{stripAnsi(entry.text)}</pre>;
    case "tool_use":
      return (
        <details class={`tool ${entry.result?.is_error ? "failed" : ""}`}>
          <summary>
            <strong>{entry.tool}</strong> {entry.result?.is_error && "failed"}{" "}
            <code>{summary(entry.input)}</code>
          </summary>
          <pre>{JSON.stringify(entry.input, null, 2)}</pre>
          {entry.result && <pre>{stripAnsi(entry.result.text) || "No output."}</pre>}
        </details>
      );
    case "answer":
      return (
        <p class="note">
          {entry.allow
            ? Object.values(entry.answers ?? {})
                .map((text) => `Answered: ${text}`)
                .join(". ") || "Allowed."
            : "Denied."}
        </p>
      );
    case "turn_finished":
      if (entry.code === "interrupted")
        return <p class="note">The turn{entry.which} was interrupted.</p>;
      return entry.exit_code === 0 ? null : (
        <p class="note bad">
          The turn{entry.which} failed: {entry.error ?? `exit status ${entry.exit_code}`}{" "}
          <Code code={entry.code} />
        </p>
      );
    case "pull_request":
      return (
        <p class="note">
          Pull request: <ExternalLink href={entry.url}>{entry.url}</ExternalLink>
        </p>
      );
    case "turn_lost":
      return (
        <p class="note bad">
          The turn{entry.which} did not finish: {entry.reason} <Code code={entry.code} />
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
      return (
        <p class="note warn">
          {entry.message} <Code code={entry.code} />
        </p>
      );
    default:
      return null;
  }
}
