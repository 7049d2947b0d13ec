// Where a session is now: which turn is running, which are queued, and what the agent is doing.
import type { Schemas, Session, StoredEvent } from "../../api/types";
import { rootOf, subjectOf, textOf, toolName } from "./input";
import type { EventOf } from "./rows";

export interface Turns {
  running?: number;
  queued: number[];
}

/** The session's record and its log arrive separately. This goes by the log, like the page. */
export function turnsOf(session: Session, events: StoredEvent[]): Turns {
  const queued = new Set(session.queued_turns);
  const current = session.current_turn ?? undefined;
  let running = current && !queued.has(current) ? current : undefined;
  const isRecordAhead = session.last_event > (events.at(-1)?.seq ?? 0);
  const lastRetry = events.findLast((event) => event.type === "retried")?.seq ?? 0;
  for (const event of events) {
    if (event.seq <= (isRecordAhead ? lastRetry : session.last_event)) continue;
    if (event.type === "message") queued.add(event.turn);
    else if (event.type === "message_withdrawn") queued.delete(event.turn);
    else if (event.type === "turn_started") queued.delete((running = event.turn));
    else if (event.type === "turn_finished" || event.type === "turn_lost") {
      queued.delete(event.turn);
      running = undefined;
    }
  }
  return { running, queued: [...queued].sort((one, other) => one - other) };
}

export const STEP_TITLES: Record<Schemas["StepName"], [doing: string, name: string]> = {
  image: ["Preparing the image", "Image"],
  checkout: ["Checking out the code", "Checkout"],
  setup: ["Running the setup script", "Setup script"],
  agent: ["Starting the agent", "Agent"],
};

export interface Activity {
  title: string;
  detail?: string;
  since?: string;
  /** Whether nothing happens until a person acts. */
  isWaiting?: boolean;
}

const VERBS = new Map([
  ["Bash", "Running"],
  ["Read", "Reading"],
  ["Edit", "Editing"],
  ["Write", "Writing"],
  ["Grep", "Searching for"],
  ["Glob", "Searching for"],
  ["WebFetch", "Fetching"],
  ["WebSearch", "Searching the web for"],
  ["Agent", "Running a subagent"],
  ["Task", "Running a subagent"],
]);

/** What the events since the turn's start say that the agent is doing. */
function workOf(events: StoredEvent[], session: Session): Activity {
  const isShell = session.agent === "shell";
  const open = new Map<string, EventOf<"tool_use">>();
  let work: Activity = { title: isShell ? "Running" : "Thinking", since: events[0]?.time };
  for (const event of events) {
    const since = event.time;
    if (event.type === "interrupt") return { title: "Interrupting", since };
    if (event.type === "tool_use") open.set(event.id, event);
    else if (event.type === "tool_result" && (open.delete(event.id) || open.size === 0))
      work = { title: "Thinking", since };
    else if (event.type === "output" && !isShell && work.title !== "Writing")
      work = { title: "Writing", since };
    else if (event.type === "git_output" && work.title !== "Committing and pushing")
      work = { title: "Committing and pushing", since };
  }
  const call = [...open.values()].at(-1);
  if (!call) return work;
  const detail =
    textOf(call.input, "description").slice(0, 300) || subjectOf(call.input, rootOf(session));
  return {
    title: VERBS.get(call.tool) ?? `Using ${toolName(call.tool)}`,
    detail,
    since: call.time,
  };
}

export function activityOf(
  session: Session,
  events: StoredEvent[],
  { running, queued }: Turns,
): Activity | undefined {
  const { state, becomes } = session;
  const latest = (...types: StoredEvent["type"][]) =>
    events.findLast((event) => types.includes(event.type));
  const since = events[events.findLastIndex((event) => event.state !== state) + 1]?.time;
  if (becomes) {
    const detail = `The session will then be ${becomes}`;
    return { title: "Storing files", detail, since: latest("stopping")?.time };
  }
  if (state === "queued") return { title: "Queued", detail: session.waiting ?? undefined, since };
  if (state === "starting") {
    const step = latest("step_started", "step_output", "step_progress", "claimed");
    const isStep = step && step.type !== "connector_call" && "name" in step;
    const title = isStep ? STEP_TITLES[step.name][0] : "Starting";
    return { title, since: latest("step_started", "claimed")?.time ?? since };
  }
  if (state === "needs_input") return { title: "Waiting for an answer", since, isWaiting: true };
  if (state !== "running" && state !== "idle") return;

  const storing = latest("checkpointing", "checkpointed", "checkpoint_failed", "turn_started");
  const ended = latest("turn_finished", "turn_lost", "claimed")?.seq ?? 0;
  if (storing?.type === "checkpointing" && storing.seq > ended)
    return { title: "Storing files", since: storing.time };
  const began = latest("turn_started", "background_started", "background_finished");
  const isInBackground = began?.type === "background_started" && began.seq > ended;
  if (running || isInBackground) {
    const from = (running ? latest("turn_started") : began)?.seq ?? 0;
    const work = events.filter((event) => event.seq >= from);
    return workOf(work, session);
  }
  if (queued.length > 0) return { title: "Starting the turn", since: latest("message")?.time };
  if (session.background_jobs)
    return { title: "Background jobs are running", since: latest("background_jobs")?.time };
}

/** Such as "8s", "2m 05s" or "1h 20m". */
export function elapsed(ms: number): string {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  const pad = (count: number) => String(count % 60).padStart(2, "0");
  if (seconds < 60) return `${seconds}s`;
  const minutes = Math.floor(seconds / 60);
  return minutes < 60
    ? `${minutes}m ${pad(seconds)}s`
    : `${Math.floor(minutes / 60)}h ${pad(minutes)}m`;
}
