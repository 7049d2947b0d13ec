// The message box, with the controls of the next turn and of the running one.
import { ArrowUp, Square } from "lucide-react";
import { useRef, useState } from "react";
import { AttachButton, ChosenFiles } from "../../attachments/picker";
import { useAttachments } from "../../attachments/use-attachments";
import { api, forgetAttempt, postOnce } from "../../api/client";
import type { Schemas, Session } from "../../api/types";
import { useAction } from "../../ui/action";
import { ActionButton, Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { ErrorMessage } from "../../ui/error";
import { focusMessageBox, MESSAGE_BOX_ID, useDraft } from "./draft";
import { Pickers } from "./pickers";
import type { Turns } from "./progress";
import { TextBox } from "./text-box";

/** How long Interrupt is disabled after a click, so that a second one cannot end the next turn. */
const INTERRUPT_PAUSE_MS = 2000;

interface Props {
  session: Session;
  turns: Turns;
  onSend: () => void;
}

function Stop({ session, turns }: Omit<Props, "onSend">) {
  const path = { id: session.session_id };
  const [isPaused, setPaused] = useState(false);
  // An interrupt names the turn that the page shows, so a late click cannot end the next one.
  const turn = turns.running ?? turns.queued[0];
  const isOffered =
    !session.becomes &&
    (turn !== undefined || session.state === "running" || session.state === "needs_input");
  const hasOnlyJobs = turn === undefined && session.background_jobs;
  const interrupt = async () => {
    setPaused(true);
    await api
      .post("/v1/sessions/{id}/interrupt", { path, body: { turn } })
      .finally(() => setTimeout(() => setPaused(false), INTERRUPT_PAUSE_MS));
  };
  useCommands([
    isOffered &&
      !hasOnlyJobs &&
      !isPaused && {
        title: "Interrupt the turn",
        group: "Conversation",
        keys: "mod+.",
        run: interrupt,
      },
  ]);
  if (!isOffered) return null;
  return hasOnlyJobs ? (
    <ActionButton small run={() => api.post("/v1/sessions/{id}/suspend", { path })}>
      Stop jobs and suspend
    </ActionButton>
  ) : (
    <ActionButton
      className="composer-stop"
      icon={Square}
      label="Interrupt"
      disabled={isPaused}
      run={interrupt}
    />
  );
}

export function Composer({ session, turns, onSend }: Props) {
  const path = { id: session.session_id };
  const isShell = session.agent === "shell";
  const { text, set } = useDraft(path.id);
  const attachments = useAttachments(path.id);
  const sending = useAction();
  const changing = useRef<Promise<unknown>>(undefined);
  const change = (body: Schemas["AgentSettings"]) =>
    (changing.current = api.patch("/v1/sessions/{id}/settings", { path, body }));
  const send = () =>
    text.trim() &&
    sending.run(async () => {
      // A message must not overtake the mode that was chosen for it, nor go without it.
      await changing.current?.finally(() => (changing.current = undefined));
      await attachments.sendWith((files) =>
        postOnce("/v1/sessions/{id}/messages", { path, body: { text, attachments: files } }),
      );
      // Whatever was typed in the meantime stays.
      set((now) => (now.startsWith(text) ? now.slice(text.length) || null : now));
      onSend();
    });
  useCommands([
    { title: "Write a message", group: "Conversation", keys: "r", run: focusMessageBox },
  ]);
  const isBusy = turns.running !== undefined || turns.queued.length > 0;
  const noun = isShell ? "a command" : "a message";
  return (
    <>
      <ErrorMessage error={sending.error} />
      <div className="composer">
        <ChosenFiles attachments={attachments} />
        <TextBox
          id={MESSAGE_BOX_ID}
          aria-label="Message"
          placeholder={`${isBusy ? "Queue" : isShell ? "Run" : "Write"} ${noun}`}
          {...(isShell && {
            className: "code",
            spellCheck: false,
            autoCapitalize: "off",
            autoCorrect: "off",
          })}
          value={text}
          onChange={(next) => {
            set(next || null);
            if (!next) forgetAttempt("/v1/sessions/{id}/messages", path);
            if (sending.error) sending.clear();
          }}
          onSubmit={send}
        />
        <div className="composer-controls">
          <AttachButton attachments={attachments} />
          {!isShell && <Pickers {...{ session, change }} />}
          <span className="composer-gap" />
          <Stop {...{ session, turns }} />
          <Button
            kind={text.trim() ? "primary" : undefined}
            icon={ArrowUp}
            label="Send"
            disabled={!text.trim()}
            aria-busy={sending.isBusy}
            onClick={() => {
              send();
              focusMessageBox();
            }}
          />
        </div>
      </div>
    </>
  );
}
