// Where the user answers the agent: a plan, a request for permission, or questions.
import { type ReactNode, useEffect, useId, useMemo } from "react";
import { api } from "../../api/client";
import type { Schemas, Session, StoredEvent } from "../../api/types";
import { useStored } from "../../storage";
import { useAction } from "../../ui/action";
import { Button } from "../../ui/button";
import { ErrorMessage } from "../../ui/error";
import { Markdown } from "../../ui/markdown";
import { toast } from "../../ui/toast";
import { EDIT_TOOLS } from "./call";
import { Command, EditDiff, Fields } from "./call-bodies";
import { useDraft } from "./draft";
import { editLines } from "./edit-diff";
import { answerText, clip, type Question, questionsOf, textOf, toolName } from "./input";
import { TextBox } from "./text-box";

interface Props {
  id: string;
  prompt: Schemas["Prompt"];
  isMine: boolean;
}

interface Draft {
  reason?: string;
  ticked?: Record<number, string[]>;
  typed?: Record<number, string>;
}

/** The unsent answers of a session, by request id. */
const useDrafts = (id: string) => useStored<Record<string, Draft>>(`answers ${id}`, {});

/** Moves what was typed in an answer to the message box, if the agent stops asking. */
export function AnswerRescue({ session, events }: { session: Session; events: StoredEvent[] }) {
  const [drafts, setDrafts] = useDrafts(session.session_id);
  const box = useDraft(session.session_id);
  useEffect(() => {
    const isOpen = (id: string) => session.prompts.some((prompt) => prompt.request_id === id);
    const late = Object.keys(drafts).find((id) => !isOpen(id));
    if (!late || document.hidden || (events.at(-1)?.seq ?? 0) < session.last_event) return;
    setDrafts(({ [late]: draft, ...others }) => {
      const text = [draft?.reason, ...Object.values(draft?.typed ?? {})].join("\n").trim();
      if (text && !events.some((it) => it.type === "answer" && it.request_id === late)) {
        box.add(text);
        toast("The agent is no longer asking. Your words are in the message box.");
      }
      return others;
    });
  });
  return null;
}

function useAnswer({ id, prompt: { request_id } }: Props) {
  const [drafts, setDrafts] = useDrafts(id);
  const draft = Object.hasOwn(drafts, request_id) ? drafts[request_id]! : {};
  const setDraft = (next: Draft) => setDrafts((old) => ({ ...old, [request_id]: next }));
  const action = useAction();
  const send = (fields: () => Omit<Schemas["Answer"], "request_id">) =>
    action.run(async () => {
      await api.post("/v1/sessions/{id}/answers", {
        path: { id },
        body: { request_id, ...fields() },
      });
      setDraft({});
    });
  return { draft, setDraft, send, error: action.error };
}

/** By the second click of a double click, the button may belong to the next prompt. */
const once = (run: () => unknown) => (event: { detail: number }) => event.detail < 2 && run();

const Card = ({ title, children }: { title?: string; children: ReactNode }) => (
  <section className="ask" aria-label="The agent asks">
    {title && <h2>{title}</h2>}
    {children}
  </section>
);

/** All of the input is shown, since all of it is what the user allows. */
function Request({ tool, input }: Schemas["Prompt"]) {
  const lines = useMemo(() => (EDIT_TOOLS.includes(tool) ? editLines(input) : []), [tool, input]);
  const command = tool === "Bash" && textOf(input, "command");
  const shown = command
    ? ["command"]
    : ["old_string", "new_string", "content", "new_source", "edits"];
  const others = Object.entries(Object(input)).filter(
    ([name, value]) => !shown.includes(name) && !(name === "replace_all" && value === false),
  );
  return (
    <>
      <div className="call-panel">
        {command && <Command text={command} isWhole />}
        <Fields input={command || lines[0] ? Object.fromEntries(others) : input} />
      </div>
      {lines[0] && <EditDiff lines={lines} path={textOf(input, "file_path")} />}
    </>
  );
}

function Approval(props: Props) {
  const { prompt, isMine } = props;
  const { draft, setDraft, send, error } = useAnswer(props);
  const isPlan = prompt.tool === "ExitPlanMode";
  const reason = draft.reason ?? "";
  const deny = () => send(() => ({ allow: false, message: reason.trim() || undefined }));
  // An approval carries no text, so what is typed makes the other button the likely one.
  const hasReason = !!reason.trim();
  return (
    <Card title={isPlan ? "Go ahead with this plan?" : `Allow ${toolName(prompt.tool)}?`}>
      {isPlan ? (
        <Markdown text={textOf(prompt.input, "plan") || "The agent has written no plan."} />
      ) : (
        <Request {...prompt} />
      )}
      <ErrorMessage error={error} />
      {isMine && (
        <div className="ask-actions">
          <TextBox
            aria-label={isPlan ? "What to change" : "Reason to deny"}
            placeholder={isPlan ? "Or say what to change" : "Or say what to do instead"}
            value={reason}
            onChange={(reason) => setDraft({ reason })}
            onSubmit={() => hasReason && deny()}
          />
          <div className="row">
            <Button kind={hasReason ? "primary" : undefined} onClick={once(deny)}>
              {isPlan ? "Send back" : "Deny"}
            </Button>
            <Button
              kind={hasReason ? undefined : "primary"}
              onClick={once(() => send(() => ({ allow: true })))}
            >
              {isPlan ? "Approve" : "Allow"}
            </Button>
          </div>
        </div>
      )}
    </Card>
  );
}

function Questions({ questions, ...props }: Props & { questions: Question[] }) {
  const { draft, setDraft, send, error } = useAnswer(props);
  const { ticked = {}, typed = {} } = draft;
  const group = useId();
  const toggle = (index: number, label: string) => {
    const old = ticked[index] ?? [];
    const added = questions[index]!.multiSelect ? [...old, label] : [label];
    const next = old.includes(label) ? old.filter((other) => other !== label) : added;
    setDraft({ typed, ticked: { ...ticked, [index]: next } });
  };
  const submit = () =>
    send(() => {
      const answers = questions.map((it, index) => [
        it.question,
        answerText(ticked[index], typed[index]),
      ]);
      if (answers.some(([, text]) => !text))
        throw new Error("Choose an answer to each question, or write one.");
      return { allow: true, answers: Object.fromEntries(answers) };
    });
  return (
    <Card>
      {questions.map(({ question, options, multiSelect }, index) => (
        <fieldset key={index} disabled={!props.isMine}>
          <legend>{clip(question, 4000)}</legend>
          {options.map(({ label, description }, position) => (
            <label key={position} className="ask-option">
              <input
                type={multiSelect ? "checkbox" : "radio"}
                name={`${group}-${index}`}
                checked={ticked[index]?.includes(label) ?? false}
                // A click also clears a radio button, for an answer in the user's words alone.
                onClick={() => toggle(index, label)}
                readOnly
              />
              <span>
                {clip(label, 500)} <small>{clip(description, 2000)}</small>
              </span>
            </label>
          ))}
          {props.isMine && (
            <TextBox
              aria-label={`Your own words for question ${index + 1}`}
              placeholder={
                ticked[index]?.[0] ? "Add your own words" : "Or answer in your own words"
              }
              value={typed[index] ?? ""}
              onChange={(text) => setDraft({ ticked, typed: { ...typed, [index]: text } })}
              onSubmit={submit}
            />
          )}
        </fieldset>
      ))}
      <ErrorMessage error={error} />
      {props.isMine && (
        <div className="row end">
          <Button onClick={once(() => send(() => ({ allow: false })))}>Decline</Button>
          <Button kind="primary" onClick={once(submit)}>
            Answer
          </Button>
        </div>
      )}
    </Card>
  );
}

export function PromptCard(props: Props) {
  const { tool, input } = props.prompt;
  const questions = tool === "AskUserQuestion" ? questionsOf(input) : [];
  return questions[0] ? <Questions {...props} questions={questions} /> : <Approval {...props} />;
}
