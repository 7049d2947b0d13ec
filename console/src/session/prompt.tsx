import { useState } from "preact/hooks";
import { call } from "../api";
import type { Prompt } from "../types";
import { Action, Field, Form } from "../ui";

interface Question {
  question: string;
  multiSelect: boolean;
  options: { label: string; description: string }[];
}

/** Its input comes from the sandbox, and may have any shape. */
function questionsOf({ tool, input }: Prompt): Question[] {
  const list = (value: unknown): Record<string, unknown>[] => (Array.isArray(value) ? value.map(Object) : []);
  return list(tool === "AskUserQuestion" && Object(input).questions).map((it) => ({
    question: String(it.question),
    multiSelect: it.multiSelect === true,
    options: list(it.options).map(({ label, description }) => ({
      label: String(label),
      description: String(description ?? ""),
    })),
  }));
}

export function PromptCard({ prompt, path }: { prompt: Prompt; path: string }) {
  const [chosen, setChosen] = useState<string[][]>([]);
  const questions = questionsOf(prompt);
  const answer = (body: object) => call("POST", `${path}/answers`, { request_id: prompt.request_id, ...body });
  const reply = async (replies: string[]) => {
    if (replies.includes("")) throw new Error("Choose an answer to each question, or write one.");
    await answer({
      allow: true,
      answers: Object.fromEntries(questions.map(({ question }, at) => [question, replies[at]])),
    });
  };
  const toggle = (at: number, label: string) => {
    const old = chosen[at] ?? [];
    const next = old.includes(label)
      ? old.filter((other) => other !== label)
      : questions[at]!.multiSelect
        ? [...old, label]
        : [label];
    setChosen(Object.assign([...chosen], { [at]: next }));
  };
  const isOneTap = questions.length === 1 && !questions[0]!.multiSelect;
  return (
    <section class="card ask" aria-label="The agent asks">
      {questions.length === 0 ? (
        <>
          <h2>Allow {prompt.tool}?</h2>
          <pre>{JSON.stringify(prompt.input, null, 2)}</pre>
          <div class="row">
            <Action kind="primary" run={() => answer({ allow: true })}>
              Allow
            </Action>
            <Action run={() => answer({ allow: false })}>Deny</Action>
          </div>
        </>
      ) : (
        <Form
          button="Answer"
          submit={(field) => reply(questions.map((_, at) => field(`own${at}`).trim() || (chosen[at] ?? []).join(", ")))}
          beside={<Action run={() => answer({ allow: false })}>Decline</Action>}
        >
          {questions.map(({ question, options }, at) => (
            <fieldset key={at}>
              <legend>{question}</legend>
              <div class="options">
                {options.map(({ label, description }) => {
                  const content = (
                    <>
                      <strong>{label}</strong> <small>{description}</small>
                    </>
                  );
                  return isOneTap ? (
                    <Action key={label} run={() => reply([label])}>
                      {content}
                    </Action>
                  ) : (
                    <button
                      key={label}
                      type="button"
                      aria-pressed={chosen[at]?.includes(label) ?? false}
                      onClick={() => toggle(at, label)}
                    >
                      {content}
                    </button>
                  );
                })}
              </div>
              <Field label="Or in your own words" name={`own${at}`} />
            </fieldset>
          ))}
        </Form>
      )}
    </section>
  );
}
