// Turns the draft of a task into a request. A field that the form hides is not sent.
import { hasModel, takesAllowedTools } from "../../agent-traits";
import type { Schemas } from "../../api/types";
import type { VariablesText } from "../../environments/variables";
import { lines } from "../../format";
import { parseRepository } from "../../repository";
import { parseDollars, parseDuration, parseWholeNumber } from "../../ui/units";

/** Each field is named after its place in the request, and comes before any that contains it. */
export const EMPTY_DRAFT = {
  prompt: "",
  "repositories[0]": "",
  repositories: "",
  /** Which of the request's fields `start` is. */
  start_kind: "ref" as "ref" | "branch" | "from_pr",
  start: "",
  environment: "",
  agent: "" as "" | Schemas["AgentKind"],
  model: "",
  provider: "" as "" | Schemas["Provider"],
  permission_mode: "",
  allowed_tools: "",
  connectors: [] as string[],
  variables: { text: "", others: {} } as VariablesText,
  stdin: "",
  pr: false,
  "pull_request.draft": false,
  "pull_request.title": "",
  "pull_request.base": "",
  "auto_fix.max_attempts": "5",
  "auto_fix.max_cost_usd": "25",
  "auto_fix.prompt": "",
  "auto_fix.bots": "",
  auto_fix: false,
  "budget.max_cost_usd": "",
  "budget.max_time_secs": "",
  correlation_id: "",
};

export type Draft = typeof EMPTY_DRAFT;
type TextName = { [Name in keyof Draft]: Draft[Name] extends string ? Name : never }[keyof Draft];

const refusal = (field: keyof Draft, message: string) =>
  Object.assign(new Error(message), { field });

/** Whether the session will have a pull request for auto-fix to watch. */
export const canAutoFix = (draft: Draft) => draft.pr || draft.start_kind !== "ref";

const toBase64 = (text: string) =>
  btoa(Array.from(new TextEncoder().encode(text), (byte) => String.fromCharCode(byte)).join(""));

/** All but the variables, which the server parses. `agent` is the one that will run. Throws an error that names its field. */
export function requestOf(draft: Draft, agent: Schemas["AgentKind"]): Schemas["NewSession"] {
  const read = <T>(name: TextName, parse: (text: string) => T): T | undefined => {
    try {
      return draft[name].trim() ? parse(draft[name].trim()) : undefined;
    } catch (error) {
      throw refusal(name, (error as Error).message);
    }
  };
  const text = (name: TextName) => read(name, String);
  const hasAutoFix = draft.auto_fix && canAutoFix(draft);
  if (!text("prompt") && !(hasAutoFix && draft.start_kind === "from_pr")) {
    throw refusal("prompt", "Describe the task.");
  }
  const repositories = [
    ...(read("repositories[0]", (name) => [parseRepository(name)]) ?? []),
    ...(read("repositories", (names) => lines(names).map(parseRepository)) ?? []),
  ];
  if (draft.start_kind !== "ref" && !text("start")) {
    throw refusal(
      "start",
      `Say which ${draft.start_kind === "branch" ? "branch" : "pull request"} to continue.`,
    );
  }
  if (repositories.length === 0 && (text("start") || draft.pr)) {
    throw refusal("repositories[0]", "A branch or a pull request needs a repository.");
  }
  const pullNumber = (text: string) =>
    parseWholeNumber(/\/pull\/(\d+)/.exec(text)?.[1] ?? text.replace(/^#/, ""));
  return {
    prompt: text("prompt") ? draft.prompt : "",
    repositories,
    [draft.start_kind]: draft.start_kind === "from_pr" ? read("start", pullNumber) : text("start"),
    environment: draft.environment,
    agent: draft.agent || undefined,
    ...(hasModel(agent) && {
      model: text("model"),
      provider: draft.provider || undefined,
      permission_mode: text("permission_mode"),
    }),
    ...(takesAllowedTools(agent) && { allowed_tools: read("allowed_tools", lines) }),
    connectors: draft.connectors,
    stdin: draft.stdin ? toBase64(draft.stdin) : undefined,
    pr: draft.pr,
    ...(draft.pr && {
      pull_request: {
        draft: draft["pull_request.draft"],
        title: text("pull_request.title") ?? null,
        base: text("pull_request.base") ?? null,
      },
    }),
    ...(hasAutoFix && {
      auto_fix: {
        max_attempts: read("auto_fix.max_attempts", parseWholeNumber) ?? 5,
        max_cost_usd: read("auto_fix.max_cost_usd", parseDollars) ?? null,
        prompt: text("auto_fix.prompt") ?? null,
        bots: read("auto_fix.bots", (names) => names.split(/[\s,]+/).filter(Boolean)) ?? [],
      },
    }),
    budget: {
      max_cost_usd: read("budget.max_cost_usd", parseDollars) ?? null,
      max_time_secs: read("budget.max_time_secs", parseDuration) ?? null,
    },
    correlation_id: text("correlation_id"),
    client_platform: "web_claude_ai",
  };
}
