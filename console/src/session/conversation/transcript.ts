// Turns a run of events into blocks. A message is shown where its turn starts, and not where it was
// sent, so a queued message never cuts a reply in two.
import { Calls } from "./calls";
import { endingOf, noteOf } from "./notes";
import type { Block, Content, Entry, EventOf, Message, Row, RowOf } from "./rows";

const MAX_REPLY_LENGTH = 100_000;
const MAX_STEP_LOG_LENGTH = 200_000;

export interface Options {
  isShell: boolean;
  /** The turn that is running after the last event. */
  running?: number;
  /** The turn that is about to start, if none is running. */
  next?: number;
  /** Whether the session's failure is shown below the blocks. */
  isFailed?: boolean;
}

class Transcript {
  blocks: Block[] = [];
  /** The turn that is running. */
  private open?: Block;
  private event!: Entry;
  private previous?: Entry;
  private messages = new Map<number, Message>();
  private isInterrupted = false;
  /** The start that no turn has followed yet, and the block between turns that has it. */
  private start?: { row: RowOf<"start">; block: Block };
  private failure?: { row: Row; block: Block };
  private calls = new Calls({ last: () => this.last(), add: (content) => this.add(content) });

  constructor(private options: Options) {}

  private last = () => this.current()?.rows.at(-1);

  private current(): Block | undefined {
    const last = this.blocks.at(-1);
    return this.open ?? (last?.turn === undefined ? last : undefined);
  }

  private add(content: Content): Row {
    const row = { ...content, key: this.event.seq, version: 0 };
    if (!this.current()) this.blocks.push({ key: `at ${row.key}`, rows: [] });
    this.current()!.rows.push(row);
    return row;
  }

  /** The start that led to a turn is shown below that turn's message. */
  openTurn(turn: number, source?: string): Block {
    const { start } = this;
    const rows = start?.block.rows.splice(start.block.rows.indexOf(start.row)) ?? [];
    const message = this.messages.get(turn);
    this.open = { key: `turn ${source ?? ""} ${turn}`, turn, source, message, rows };
    this.blocks.push(this.open);
    this.start = undefined;
    return this.open;
  }

  private endStart() {
    if (this.start) Object.assign(this.start.row, { isOver: true, version: -1 });
  }

  /** A start for something other than a turn, such as a diff, is no part of the conversation. */
  private dropStart() {
    const { start } = this;
    start?.block.rows.splice(start.block.rows.indexOf(start.row), 1);
    this.start = undefined;
  }

  private step(name: EventOf<"step_started">["name"]) {
    if (!this.start) {
      const row = this.add({ kind: "start", steps: [], isOver: false }) as RowOf<"start">;
      this.start = { row, block: this.current()! };
    }
    const { row } = this.start;
    row.version++;
    if (row.steps.at(-1)?.name !== name) row.steps.push({ name, log: "" });
    return row.steps.at(-1)!;
  }

  private addOutput(kind: "reply" | "git", text: string) {
    const last = this.last();
    if (last?.kind !== kind) return void this.add({ kind, text });
    // A terminal's rows end at events that do not depend on where the run begins, so that they
    // keep their keys.
    const isLong = this.previous?.type === "output" && this.previous.text.length > 4000;
    const isFull = last.text.length > MAX_REPLY_LENGTH;
    const endsRow = isFull || (this.options.isShell && (isLong || this.event.seq % 50 === 0));
    const lineEnd = last.text.endsWith("\n") ? 0 : text.indexOf("\n") + 1 || (isFull ? 0 : -1);
    const cut = endsRow && lineEnd >= 0 ? lineEnd : text.length;
    last.text += text.slice(0, cut);
    last.version += cut;
    if (cut < text.length) this.add({ kind, text: text.slice(cut) });
  }

  private endTurn(event: EventOf<"turn_finished" | "turn_lost"> & Entry) {
    this.endStart();
    const hasStarted = !!this.open;
    const block = this.open ?? this.openTurn(event.turn, event.source);
    const ending = endingOf(event);
    const ms = block.startedAt ? Date.parse(event.time) - Date.parse(block.startedAt) : undefined;
    block.ending = hasStarted || ending.kind !== "failed" ? { ...ending, ms } : { kind: "not run" };
    this.calls.stop();
    this.open = undefined;
  }

  private fail(event: EventOf<"failed">) {
    // The sandbox of a failed setup can be opened, and the session then fails once more.
    if (this.failure && this.failure.block === this.current()) this.hideFailure();
    this.endStart();
    this.start = undefined;
    // The turns that the failure cut short have the same reason.
    for (const block of this.blocks.toReversed()) {
      if (block.ending?.kind === "failed" && block.ending.text?.endsWith(event.message))
        block.ending = { kind: "failed" };
      if (block.ending?.kind !== "not run") break;
    }
    const row = this.add(
      event.code === "interrupted_before_start"
        ? { kind: "note", text: "Interrupted before it started" }
        : { kind: "note", text: event.message, tone: "bad", code: event.code },
    );
    this.failure = { row, block: this.current()! };
  }

  /** The turns that never started will run with the same numbers, so only one line is left. */
  private retry() {
    this.hideFailure();
    const isRerun = ({ turn, startedAt, ending }: Block) =>
      turn === undefined || (!startedAt && ["not run", "interrupted"].includes(ending?.kind ?? ""));
    const kept = this.blocks.findLastIndex((block) => !isRerun(block)) + 1;
    const undone = this.blocks.splice(kept);
    this.blocks.push(...undone.filter((block) => block.turn === undefined));
  }

  hideFailure() {
    const { block, row } = this.failure ?? {};
    if (block) block.rows = block.rows.filter((other) => other !== row);
    this.failure = undefined;
  }

  take(event: Entry) {
    this.event = event;
    this.apply(event);
    this.previous = event;
  }

  private apply(event: Entry): unknown {
    switch (event.type) {
      case "message":
        return this.messages.set(event.turn, event);
      case "message_edited": {
        const message = this.messages.get(event.turn);
        return message && this.messages.set(event.turn, { ...message, text: event.text });
      }
      case "turn_started":
        this.endStart();
        this.isInterrupted = false;
        this.failure = undefined;
        return (this.openTurn(event.turn, event.source).startedAt = event.time);
      case "turn_finished":
      case "turn_lost":
        return this.endTurn(event);
      case "interrupt":
        return (this.isInterrupted = true);
      case "output":
        return this.addOutput("reply", event.text);
      case "git_output":
        return this.addOutput("git", event.text);
      case "thinking":
        return this.add({ kind: "thinking", text: event.text });
      case "tool_use":
        return this.calls.start(event);
      case "tool_result":
        return this.calls.finish(event, this.isInterrupted);
      case "agent":
        return this.calls.report(event);
      case "prompt":
        return this.calls.ask(event);
      case "answer":
        return this.calls.answer(event.request_id, event);
      case "prompt_withdrawn":
        return this.calls.answer(event.request_id);
      case "step_started":
        return this.step(event.name);
      case "step_progress":
        return (this.step(event.name).label = event.label);
      case "step_finished":
        return Object.assign(this.step(event.name), { status: event.status, ms: event.ms });
      case "step_output": {
        const step = this.step(event.name);
        step.log += event.text;
        const isTooLong = step.log.length > 2 * MAX_STEP_LOG_LENGTH;
        return isTooLong && (step.log = step.log.slice(-MAX_STEP_LOG_LENGTH));
      }
      case "ready":
        return this.dropStart();
      case "claimed":
      case "archived":
        this.calls.stopAll();
        return this.dropStart();
      case "suspended":
        this.calls.stopAll();
        if (this.start) return this.dropStart();
        return this.add({ kind: "note", text: `Suspended: ${event.reason}` });
      case "failed":
        return this.fail(event);
      case "retried":
        return this.retry();
      case "forked":
        this.calls.stopAll();
        this.messages.clear();
        this.open = undefined;
    }
    const note = noteOf(event);
    return note && this.add(note);
  }

  /** Opens the turn that was running before the first event. */
  begin(events: Entry[]) {
    const types = ["turn_started", "turn_finished", "turn_lost", "forked", "step_finished"];
    const first = events.find((event) => types.includes(event.type));
    const isInTurn = ["running", "needs_input", "idle"].includes(events[0]?.state ?? "");
    if (!first && this.options.running) this.openTurn(this.options.running);
    else if (isInTurn && (first?.type === "turn_finished" || first?.type === "turn_lost"))
      this.openTurn(first.turn, first.source);
  }

  end() {
    const { next, isFailed } = this.options;
    if (isFailed) this.hideFailure();
    if (next && !this.open) this.openTurn(next);
    else if (this.start?.row.steps.at(-1)?.status && this.event.state !== "starting")
      this.dropStart();
  }
}

export function toBlocks(events: Entry[], options: Options): Block[] {
  const transcript = new Transcript(options);
  transcript.begin(events);
  events.forEach((event) => transcript.take(event));
  transcript.end();
  return transcript.blocks.filter((block) => block.turn !== undefined || block.rows.length > 0);
}
