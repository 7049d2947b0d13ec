// Puts tool calls into rows, and gives each its prompt, its answer and its result.
import { textOf } from "./input";
import type { Call, Content, Entry, EventOf, Row } from "./rows";
import { TODO_TOOLS, TodoList } from "./todos";

/** The tools that only look. A run of them shares one row. */
const LOOKUP_TOOLS = ["Read", "Grep", "Glob", "LS", "ToolSearch", "TaskList", "TaskGet"];
const MAX_LOOKUPS = 30;

/** Where rows go. */
export interface Rows {
  last(): Row | undefined;
  add(content: Content): Row;
}

interface Placed {
  call: Call;
  /** A change to the to-do list has no row until it has succeeded. */
  row?: Row;
  /** The call that started its subagent. */
  owner?: Call;
}

export class Calls {
  private placed = new Map<string, Placed>();
  private unfinished = new Set<Placed>();
  private asking = new Map<string, Placed>();
  private todos = new TodoList();

  constructor(private rows: Rows) {}

  start({ id, tool, input, time, parent }: Omit<EventOf<"tool_use">, "type">): Placed {
    const call: Call = { id, tool, input, time, status: "running", calls: [] };
    const outer = parent ? this.placed.get(parent) : undefined;
    // However deep subagents go, their calls are one list.
    const owner = outer?.owner ? { call: outer.owner, row: outer.row } : outer;
    owner?.call.calls.push(call);
    const placed = { call, owner: owner?.call, row: owner ? owner.row : this.place(call) };
    this.placed.set(id, placed);
    this.unfinished.add(placed);
    return this.change(placed, {});
  }

  private place(call: Call): Row | undefined {
    if (TODO_TOOLS.includes(call.tool)) return;
    if (!LOOKUP_TOOLS.includes(call.tool)) return this.rows.add({ kind: "call", call });
    const last = this.rows.last();
    if (last?.kind !== "lookups" || last.calls.length >= MAX_LOOKUPS)
      return this.rows.add({ kind: "lookups", calls: [call] });
    last.calls.push(call);
    return last;
  }

  private change(placed: Placed, changes: Partial<Call>): Placed {
    Object.assign(placed.call, changes);
    if (placed.row) placed.row.version++;
    return placed;
  }

  /** A prompt does not name its call. Its input may have more than the call's, such as a plan. */
  ask(prompt: EventOf<"prompt">) {
    const waiting = [...this.unfinished].filter(
      ({ call }) => call.tool === prompt.tool && call.status === "running" && !call.answer,
    );
    const input = waiting.length > 1 && JSON.stringify(prompt.input);
    const placed =
      waiting.find(({ call }) => input && JSON.stringify(call.input) === input) ??
      waiting[0] ??
      this.start({ ...prompt, id: prompt.request_id });
    this.asking.set(prompt.request_id, placed);
    this.change(placed, { status: "asking", input: prompt.input });
  }

  answer(requestId: string, answer?: EventOf<"answer">) {
    const placed = this.asking.get(requestId);
    const status = !answer ? "stopped" : answer.allow ? "running" : "denied";
    if (placed?.call.status === "asking") this.change(placed, { status, answer });
  }

  finish(event: EventOf<"tool_result"> & Pick<Entry, "source">, isInterrupted: boolean) {
    const { id, text, is_error, time, images, source } = event;
    const placed = this.placed.get(id);
    if (!placed) return;
    const { call } = placed;
    const failure = call.status === "denied" ? "denied" : isInterrupted ? "stopped" : "failed";
    // The subagent goes on in the background, and `report` has its result.
    if (text.startsWith("Async agent launched")) {
      this.unfinished.delete(placed);
      return void (call.status === "running" && this.change(placed, { status: "background" }));
    }
    const ms = call.answer ? undefined : Date.parse(time) - Date.parse(call.time);
    this.unfinished.delete(placed);
    this.change(placed, { status: is_error ? failure : "done", result: text, ms, images, source });
    if (placed.row || !TODO_TOOLS.includes(call.tool)) return;
    if (is_error) return void this.rows.add({ kind: "call", call });
    const last = this.rows.last();
    const row = last?.kind === "todos" ? last : this.rows.add({ kind: "todos", todos: [] });
    Object.assign(row, { todos: this.todos.apply(call), version: row.version + 1 });
  }

  /** Takes Claude Code's record of a subagent's end. */
  report({ data, time }: EventOf<"agent">) {
    const placed = this.placed.get(textOf(data, "tool_use_id"));
    if (placed?.call.status !== "background" || textOf(data, "subtype") !== "task_notification")
      return;
    const outcome = textOf(data, "status");
    const status = outcome === "completed" ? "done" : outcome === "failed" ? "failed" : "stopped";
    const ms = Date.parse(time) - Date.parse(placed.call.time);
    this.change(placed, { status, result: textOf(data, "summary"), ms });
  }

  /** The sandbox has stopped, and with it all that ran in the background. */
  stopAll() {
    for (const placed of this.placed.values())
      if (placed.call.status === "background") this.change(placed, { status: "stopped" });
    this.stop();
  }

  /** Ends the calls that have no result. Those of a subagent in the background go on. */
  stop() {
    for (const placed of this.unfinished) {
      if (placed.owner?.status === "background") continue;
      if (placed.call.status !== "denied") this.change(placed, { status: "stopped" });
      this.unfinished.delete(placed);
    }
  }
}
