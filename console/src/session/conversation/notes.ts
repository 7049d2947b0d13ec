// The events that are shown as one line of text, and how a turn's end is shown.
import type { StoredEvent } from "../../api/types";
import { modelTitle, modeTitle } from "./choices";
import type { Content, Ending, EventOf } from "./rows";

export function noteOf(event: StoredEvent): Content | undefined {
  const note = (text: string): Content => ({ kind: "note", text });
  switch (event.type) {
    case "notice":
    case "auto_fix":
      return note(event.message);
    case "egress_denied":
    case "limit_reached":
    case "checkpoint_failed":
      return { kind: "note", text: event.message, tone: "warn", code: event.code };
    case "connector_call": {
      const { connector, method, name, error } = event;
      if (error) return { kind: "note", text: error.message, tone: "warn", code: error.code };
      return note(`Sent to ${connector}: ${method === "tools/call" ? name : method}`);
    }
    case "requeued":
      return note(`Queued again: ${event.reason}`);
    case "settings_changed": {
      const { model, permission_mode: mode } = event.settings;
      const changes = [model && `Model: ${modelTitle(model)}`, mode && `Mode: ${modeTitle(mode)}`];
      return note(changes.filter(Boolean).join(" · "));
    }
    case "mode_changed":
      return note(`Mode: ${modeTitle(event.permission_mode)}`);
    case "files_changed": {
      const names = event.paths.slice(0, 3).map((path) => /[^/]*\/?$/.exec(path)![0]);
      const others = event.paths.length > names.length ? " and others" : "";
      return note(`Changed outside the conversation: ${names.join(", ")}${others}`);
    }
    case "repository_added":
      return note(`Cloned in ${event.directory}`);
    case "pull_request":
      return { kind: "pull request", url: event.url };
    case "forked":
      return { kind: "fork", from: event.from, turn: event.turn };
  }
}

export function endingOf(event: EventOf<"turn_finished" | "turn_lost">): Ending {
  const { code } = event;
  const canFork = event.type === "turn_finished" && code !== "checkpoint_failed";
  if (code === "interrupted" || code === "interrupted_before_start")
    return { kind: "interrupted", canFork };
  if (event.type === "turn_lost")
    return { kind: "failed", text: `The turn did not finish: ${event.reason}`, code };
  if (event.exit_code === 0) return { kind: "done", canFork };
  return {
    kind: "failed",
    text: event.error ?? undefined,
    code,
    exitCode: event.exit_code,
    canFork,
  };
}

/** Why a session failed, without the lines that its log shows, or the command that opens a shell. */
export function causeOf(error: string, events: StoredEvent[]) {
  const log = events.map((event) => (event.type === "step_output" ? event.text : "")).join("");
  const [first = "", ...rest] = error.split("\n");
  const isOffer = (line: string) => line.includes(": berth shell session_");
  const added = rest.filter((line) => !isOffer(line) && !log.includes(line.trim()));
  const text = [first.charAt(0).toUpperCase() + first.slice(1), ...added].join("\n");
  return { text, hasShell: rest.some(isOffer) };
}
