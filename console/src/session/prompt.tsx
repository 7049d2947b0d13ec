// The card in which the user answers the agent's permission request or questions.
import { useState } from "preact/hooks";
import { api } from "../api/client";
import type { Schemas } from "../api/types";
import { ActionButton, Field, Form } from "../ui/form";

type Prompt = Schemas["Prompt"];

interface Question {
  question: string;
  multiSelect: boolean;
  options: { label: string; description: string }[];
}

/** A prompt's input comes from the sandbox, so it may have any shape. */
function parseQuestions({ tool, input }: Prompt): Question[] {
  const list = (value: unknown): Record<string, unknown>[] =>
    Array.isArray(value) ? value.map(Object) : [];
  return list(tool === "AskUserQuestion" && Object(input).questions).map((item) => ({
    question: String(item.question),
    multiSelect: item.multiSelect === true,
    options: list(item.options).map(({ label, description }) => ({
      label: String(label),
      description: String(description ?? ""),
    })),
  }));
}

export function PromptCard({ prompt, path }: { prompt: Prompt; path: { id: string } }) {
  const [chosen, setChosen] = useState<string[][]>([]);
  const questions = parseQuestions(prompt);
  const answer = (fields: Omit<Schemas["Answer"], "request_id">) =>
    api.post("/v1/sessions/{id}/answers", {
      path,
      body: { request_id: prompt.request_id, ...fields },
    });
  const reply = async (replies: string[]) => {
    if (replies.includes("")) throw new Error("Choose an answer to each question, or write one.");
    await answer({
      allow: true,
      answers: Object.fromEntries(
        questions.map(({ question }, index) => [question, replies[index]!]),
      ),
    });
  };
  const toggle = (index: number, label: string) => {
    const old = chosen[index] ?? [];
    const next = old.includes(label)
      ? old.filter((other) => other !== label)
      : questions[index]!.multiSelect
        ? [...old, label]
        : [label];
    setChosen(Object.assign([...chosen], { [index]: next }));
  };
  const isSingleChoice = questions.length === 1 && !questions[0]!.multiSelect;
  return (
    <section class="card prompt" aria-label="The agent asks">
      {questions.length === 0 ? (
        <>
          <h2>Allow {prompt.tool}?</h2>
          <pre>{JSON.stringify(prompt.input, null, 2)}</pre>
          <div class="row">
            <ActionButton kind="primary" run={() => answer({ allow: true })}>
              Allow
            </ActionButton>
            <ActionButton run={() => answer({ allow: false })}>Deny</ActionButton>
          </div>
        </>
      ) : (
        <Form
          button="Answer"
          submit={(field) =>
            reply(
              questions.map(
                (_, index) => field(`own${index}`).trim() || (chosen[index] ?? []).join(", "),
              ),
            )
          }
          beside={<ActionButton run={() => answer({ allow: false })}>Decline</ActionButton>}
        >
          {questions.map(({ question, options }, index) => (
            <fieldset key={index}>
              <legend>{question}</legend>
              <div class="options">
                {options.map(({ label, description }) => {
                  const content = (
                    <>
                      <strong>{label}</strong> <small>{description}</small>
                    </>
                  );
                  return isSingleChoice ? (
                    <ActionButton key={label} run={() => reply([label])}>
                      {content}
                    </ActionButton>
                  ) : (
                    <button
                      key={label}
                      type="button"
                      aria-pressed={chosen[index]?.includes(label) ?? false}
                      onClick={() => toggle(index, label)}
                    >
                      {content}
                    </button>
                  );
                })}
              </div>
              <Field label="Or write your own answer" name={`own${index}`} />
            </fieldset>
          ))}
        </Form>
      )}
    </section>
  );
}
