// Reads a tool's input. It comes from the sandbox, so it may have any shape.
import { createContext } from "react";
import type { Session } from "../../api/types";

/** A field, if it is text. */
export function textOf(input: unknown, key: string): string {
  const value = Object(input)[key];
  return typeof value === "string" ? value : "";
}

/** The first hundred items of a field, if it is a list. */
export function listOf(input: unknown, key: string): unknown[] {
  const value = Object(input)[key];
  return Array.isArray(value) ? value.slice(0, 100) : [];
}

export const clip = (text: string, length: number) =>
  text.length > length ? `${text.slice(0, length)}…` : text;

/** The folder that the agent starts in. Paths are shown relative to it. */
export function rootOf({ upload, repositories: [first] }: Session): string {
  if (upload) return `/workspace/local/${upload.name}/`;
  const name = first
    ?.replace(/\.git$/, "")
    .split("/")
    .slice(-2)
    .join("/");
  return name ? `/workspace/${name}/` : "/workspace/";
}

export const Root = createContext("/workspace/");

const SUBJECTS = ["command", "pattern", "url", "query", "skill", "description", "subject"];

/** The argument that best describes a call, as one line. */
export function subjectOf(input: unknown, root = ""): string {
  const full = textOf(input, "file_path") || textOf(input, "notebook_path");
  const path = full.startsWith(root) ? full.slice(root.length) : full;
  const subject = path || SUBJECTS.map((key) => textOf(input, key)).find(Boolean);
  return clip(subject ?? "", 300).replace(/\s+/g, " ");
}

/** `mcp__github__get_issue` becomes "github: get issue". */
export function toolName(tool: string): string {
  const [, server, name] = /^mcp__(.+?)__(.+)$/.exec(clip(tool, 80)) ?? [];
  return server ? `${server}: ${name!.replaceAll("_", " ")}` : clip(tool, 80) || "A tool";
}

export interface Question {
  question: string;
  multiSelect: boolean;
  options: { label: string; description: string }[];
}

export const questionsOf = (input: unknown): Question[] =>
  listOf(input, "questions")
    .slice(0, 20)
    .map((item) => ({
      question: textOf(item, "question"),
      multiSelect: Object(item).multiSelect === true,
      options: listOf(item, "options").map((option) => ({
        label: textOf(option, "label"),
        description: textOf(option, "description"),
      })),
    }));

/** What is typed adds to what is ticked. */
export const answerText = (ticked: string[] = [], typed = "") =>
  [...ticked, typed.trim()].filter(Boolean).join(", ");
