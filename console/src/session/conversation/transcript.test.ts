import { expect, test } from "vitest";
import type { Session } from "../../api/types";
import { join, newest, weigh } from "../log-window";
import { editLines } from "./edit-diff";
import { answerText, questionsOf, subjectOf } from "./input";
import { activityOf, turnsOf } from "./progress";
import type { Entry } from "./rows";
import { type Options, toBlocks } from "./transcript";

const log = (...events: object[]) =>
  events.map((event, at) => ({
    seq: at + 1,
    time: new Date(at * 1000).toISOString(),
    state: "running",
    ...event,
  })) as Entry[];

const message = (turn: number, text: string) => ({ type: "message", turn, text });
const started = (turn: number) => ({ type: "turn_started", turn });
const finished = (turn: number, more = {}) => ({
  type: "turn_finished",
  turn,
  exit_code: 0,
  ...more,
});
const output = (text: string) => ({ type: "output", text });
const use = (id: string, tool: string, input: unknown = {}, parent?: string) => ({
  type: "tool_use",
  id,
  tool,
  input,
  parent,
});
const result = (id: string, text = "", is_error = false) => ({
  type: "tool_result",
  id,
  text,
  is_error,
});

const blocks = (events: Entry[], options: Partial<Options> = {}) =>
  toBlocks(events, { isShell: false, ...options });

/** Each block as its message, its rows and its ending. */
const outline = (events: Entry[], options?: Partial<Options>) =>
  blocks(events, options).map(({ message, turn, rows, ending }) =>
    [
      message?.text ?? turn,
      ...rows.map((row) => ("text" in row ? row.text : row.kind)),
      ending?.kind,
    ]
      .filter(Boolean)
      .join(" | "),
  );

test("a queued message does not cut a reply, and runs with its last text", () => {
  const events = log(
    ...[message(1, "a"), started(1), output("one "), message(2, "b"), message(3, "c")],
    ...[
      { type: "message_withdrawn", turn: 2 },
      { type: "message_edited", turn: 3, text: "d" },
    ],
    ...[output("reply"), finished(1), started(3), output("next")],
  );
  expect(outline(events)).toEqual(["a | one reply | done", "d | next"]);
});

test("events that begin in mid-turn belong to that turn", () => {
  expect(outline(log(output("x"), finished(7), started(8)))).toEqual(["7 | x | done", "8"]);
  expect(outline(log(output("x")), { running: 4 })).toEqual(["4 | x"]);
});

test("an interrupt is no failure, of the turn or of its tool", () => {
  const end = finished(1, { exit_code: 1, code: "interrupted", error: "the turn was interrupted" });
  const events = log(
    started(1),
    use("t", "Bash"),
    { type: "interrupt" },
    result("t", "", true),
    end,
  );
  expect(blocks(events)).toMatchObject([
    { rows: [{ call: { status: "stopped" } }], ending: { kind: "interrupted" } },
  ]);
});

test("a failed start has its error once, and a retry leaves one turn", () => {
  const start = [{ type: "claimed" }, { type: "step_started", name: "setup" }];
  const failure = [
    { type: "turn_lost", turn: 1, reason: "no", code: "setup_script_failed" },
    { type: "failed", message: "no", code: "setup_script_failed" },
  ];
  const failed = [{ ...message(1, "a"), state: "queued" }, ...start, ...failure];
  expect(outline(log(...failed))).toEqual(["a | start | not run", "no"]);
  expect(outline(log(...failed), { isFailed: true })).toEqual(["a | start | not run"]);
  const retried = [...failed, { type: "retried" }, ...start];
  expect(outline(log(...retried), { next: 1 })).toEqual(["a | start"]);
  expect(outline(log(...retried, started(1), output("x")))).toEqual(["a | start | x"]);
});

test("reads share a row, tasks make a list, and a subagent keeps its calls", () => {
  const report = {
    subtype: "task_notification",
    tool_use_id: "s",
    status: "completed",
    summary: "found",
  };
  const events = log(
    ...[started(1), use("1", "Read"), result("1"), use("2", "Grep"), result("2")],
    ...[
      use("3", "TaskCreate", { subject: "One" }),
      result("3", "Task #1 created successfully: One"),
    ],
    ...[use("4", "TaskUpdate", { taskId: "1", status: "in_progress" }), result("4")],
    ...[
      use("s", "Agent"),
      result("s", "Async agent launched successfully."),
      use("5", "Bash", {}, "s"),
    ],
    ...[finished(1), result("5"), { type: "agent", data: report }],
  );
  expect(blocks(events)[0]!.rows).toMatchObject([
    { calls: [{ tool: "Read" }, { tool: "Grep" }] },
    { todos: [{ text: "One", status: "in_progress" }] },
    { call: { status: "done", result: "found", calls: [{ status: "done" }] } },
  ]);
});

test("a terminal's rows end at whole lines, and keep their keys when the run slides", () => {
  const events = log(started(1), ...Array(200).fill(output("end\nstart ")));
  const rows = (from: number) => blocks(events.slice(from), { isShell: true, running: 1 })[0]!.rows;
  const texts = rows(0).map((row) => ("text" in row ? row.text : ""));
  expect(texts.join("")).toBe("end\nstart ".repeat(200));
  expect(texts.slice(0, -1).every((text) => text.endsWith("\n"))).toBe(true);
  expect(rows(17).slice(1)).toEqual(rows(0).slice(1));
});

test("a window stays small and never has a gap", () => {
  const events = log(...Array(5000).fill(output("x".repeat(60_000))));
  expect(weigh(newest(events, 400))).toBeLessThanOrEqual(400);
  expect(join(events.slice(0, 5), events.slice(3, 9))).toEqual(events.slice(0, 9));
  expect(join(events.slice(0, 5), events.slice(6, 9))).toBeUndefined();
});

test("input of any shape is read without an error", () => {
  const odd = { toString: 1, valueOf: 1 };
  for (const input of [
    null,
    7,
    "x",
    [],
    { questions: [null, { question: odd, options: [odd] }], edits: [3], command: odd },
  ]) {
    expect(subjectOf(input)).toBe("");
    expect(editLines(input)).toEqual([]);
    expect(questionsOf(input).every((it) => it.question === "")).toBe(true);
  }
});

test("typed text adds to ticked options", () => {
  expect(answerText(["Red", "Blue"], " and green ")).toBe("Red, Blue, and green");
});

test("the queue and the activity follow the log while the record is behind", () => {
  const record = { state: "running", last_event: 2, current_turn: 1, queued_turns: [] as number[] };
  const session = { ...record, repositories: [] as string[] } as Session;
  const first = [
    message(1, "a"),
    started(1),
    message(2, "b"),
    use("t", "Bash", { command: "make" }),
  ];
  const now = (events: Entry[]) => activityOf(session, events, turnsOf(session, events));
  expect(turnsOf(session, log(...first))).toEqual({ running: 1, queued: [2] });
  expect(turnsOf(session, log(...first, finished(1), started(2)))).toEqual({
    running: 2,
    queued: [],
  });
  expect(now(log(...first))).toEqual({
    title: "Running",
    detail: "make",
    since: new Date(3000).toISOString(),
  });
  expect(now(log(...first, result("t"), { type: "checkpointing" }))?.title).toBe("Storing files");
});
