// What a conversation is made of: blocks, which are mostly turns, and their rows.
import type { ErrorCode, Schemas, StoredEvent } from "../../api/types";

export type EventOf<T extends StoredEvent["type"]> = Extract<StoredEvent, { type: T }>;

/** An event. One from before a fork names its session, and has a `seq` of 0 or less. */
export type Entry = StoredEvent & { source?: string };

export type Message = EventOf<"message"> & Pick<Entry, "source">;

export interface Call {
  id: string;
  tool: string;
  input: unknown;
  time: string;
  status: "running" | "background" | "asking" | "done" | "failed" | "denied" | "stopped";
  result?: string;
  images?: Schemas["Attachment"][];
  /** The session that has the images, if it is a fork's parent. */
  source?: string;
  ms?: number;
  answer?: Schemas["Answer"];
  /** What a subagent has called. */
  calls: Call[];
}

export interface Todo {
  text: string;
  status: string;
}

export interface StartStep {
  name: Schemas["StepName"];
  status?: Schemas["StepStatus"];
  ms?: number;
  label?: string;
  log: string;
}

export type Content =
  | { kind: "reply" | "git" | "thinking"; text: string }
  | { kind: "call"; call: Call }
  | { kind: "lookups"; calls: Call[] }
  | { kind: "todos"; todos: Todo[] }
  | { kind: "start"; steps: StartStep[]; isOver: boolean }
  | { kind: "note"; text: string; tone?: "warn" | "bad"; code?: ErrorCode | null }
  | { kind: "pull request"; url: string }
  | { kind: "fork"; from: string; turn?: number | null };

/** A row with the same key and version looks the same, and is not rendered again. */
export type Row = Content & { key: number; version: number };

export type RowOf<K extends Row["kind"]> = Row & { kind: K };

export interface Ending {
  kind: "done" | "interrupted" | "failed" | "not run";
  text?: string;
  code?: ErrorCode | null;
  exitCode?: number;
  ms?: number;
  /** Whether the session's files were stored at this point, so that it can be forked here. */
  canFork?: boolean;
}

export interface Block {
  key: string;
  /** Absent for what happened between turns. */
  turn?: number;
  source?: string;
  message?: Message;
  rows: Row[];
  startedAt?: string;
  ending?: Ending;
}
