// The models and permission modes that the console offers.

export interface Choice {
  value: string;
  title: string;
  hint?: string;
}

/** Claude Code's aliases. It maps each to the latest model of that name. */
const MODELS: Choice[] = [
  { value: "default", title: "Default model", hint: "Claude Code chooses" },
  { value: "fable", title: "Fable" },
  { value: "opus", title: "Opus" },
  { value: "sonnet", title: "Sonnet" },
  { value: "haiku", title: "Haiku" },
];

const MODES: Choice[] = [
  {
    value: "default",
    title: "Default mode",
    hint: "Runs commands and edits files. Asks for anything else",
  },
  { value: "plan", title: "Plan", hint: "Explores, and proposes a plan for you to approve" },
  { value: "acceptEdits", title: "Accept edits", hint: "Approves every edit in the workspace" },
  { value: "auto", title: "Auto", hint: "A model decides what needs your approval" },
  { value: "dontAsk", title: "Don’t ask", hint: "Denies whatever it would have asked for" },
  { value: "bypassPermissions", title: "Allow everything", hint: "Uses any tool without asking" },
];

/** Other agents take their provider's ids, which the console does not know. */
export const modelsOf = (agent: string) => (agent === "claude" ? MODELS : []);

export const modesOf = (agent: string) =>
  MODES.filter((mode) => mode.value !== "auto" || agent === "claude");

const titleIn = (choices: Choice[], value: string) =>
  choices.find((choice) => choice.value === value)?.title ?? value;

/** `manual` is another name for `default`. */
export const modeValue = (mode: string | null) => (!mode || mode === "manual" ? "default" : mode);

export const modelTitle = (model: string) => titleIn(MODELS, model);
export const modeTitle = (mode: string) => titleIn(MODES, modeValue(mode));
