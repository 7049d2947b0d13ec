// A message that is waiting for its turn. It can be edited or withdrawn, and its text is never lost.
import { Pencil, Undo2 } from "lucide-react";
import { useEffect, useRef } from "react";
import { useAttachments } from "../../attachments/use-attachments";
import { api, ApiError } from "../../api/client";
import type { StoredEvent } from "../../api/types";
import { useStored } from "../../storage";
import { useAction } from "../../ui/action";
import { ActionButton, Button } from "../../ui/button";
import { ErrorMessage } from "../../ui/error";
import { toast } from "../../ui/toast";
import { focusMessageBox, useDraft } from "./draft";
import type { Message } from "./rows";
import { TextBox } from "./text-box";
import { MessageView } from "./turn";

/** The unsaved edits of a session's messages, by turn. */
const useEdits = (id: string) =>
  useStored<Record<number, { text: string; original: string } | undefined>>(`edits ${id}`, {});

interface Props {
  id: string;
  queued: number[];
  events: StoredEvent[];
}

/** Moves an unsaved edit to the message box once its message has left the queue. */
export function EditRescue({ id, queued, events }: Props) {
  const [edits, setEdits] = useEdits(id);
  const draft = useDraft(id);
  useEffect(() => {
    const late = Object.keys(edits).find((turn) => edits[+turn] && !queued.includes(+turn));
    // Every tab has the same edits, and only one of them may move each.
    if (!late || document.hidden) return;
    setEdits(({ [+late]: edit, ...others }) => {
      const isSaved = events.some((it) => it.type === "message_edited" && it.text === edit?.text);
      if (edit?.text.trim() && edit.text !== edit.original && !isSaved) {
        draft.add(edit.text);
        toast("That message is no longer queued. Your edit is in the message box.");
      }
      return others;
    });
  });
  return null;
}

export function QueuedMessage({
  id,
  message,
  isMine,
}: {
  id: string;
  message: Message;
  isMine: boolean;
}) {
  const { turn, text } = message;
  const [edits, setEdits] = useEdits(id);
  const draft = useDraft(id);
  const attachments = useAttachments(id);
  const saving = useAction();
  const isOpening = useRef(false);
  const edit = edits[turn];
  const path = { id, turn: String(turn) };
  const setEdit = (next?: string) =>
    setEdits((old) => ({
      ...old,
      [turn]: next === undefined ? undefined : { text: next, original: text },
    }));
  const close = () => {
    setEdit();
    saving.clear();
    focusMessageBox();
  };
  const save = () =>
    saving.run(async () => {
      if (edit?.text !== text)
        await api.patch("/v1/sessions/{id}/messages/{turn}", { path, body: { text: edit!.text } });
      close();
    });
  const withdraw = async () => {
    try {
      await api.delete("/v1/sessions/{id}/messages/{turn}", { path });
    } catch (error) {
      // With no answer from berth, the message may have been withdrawn all the same.
      if (!(error instanceof ApiError && (error.status ?? 500) < 500)) draft.add(text);
      throw error;
    }
    draft.add(text);
    attachments.restore(message.attachments);
    focusMessageBox();
  };
  if (edit && isMine)
    return (
      <div className="queued editing">
        <TextBox
          aria-label="Queued message"
          value={edit.text}
          onChange={setEdit}
          onSubmit={save}
          onCancel={close}
          autoFocus={isOpening.current}
          onFocus={({ target }) => {
            if (isOpening.current) target.setSelectionRange(text.length, text.length);
            isOpening.current = false;
          }}
        />
        <ErrorMessage error={saving.error} />
        <div className="row end">
          <Button small kind="ghost" onClick={close}>
            Cancel
          </Button>
          <Button small onClick={save} aria-busy={saving.isBusy} disabled={!edit.text.trim()}>
            Save
          </Button>
        </div>
      </div>
    );
  const open = () => {
    isOpening.current = true;
    setEdit(text);
  };
  return (
    <div className="queued">
      <MessageView message={message} />
      <div className="queued-actions">
        <span>Queued</span>
        {isMine && !message.origin && (
          <>
            <Button kind="ghost" small icon={Pencil} onClick={open}>
              Edit
            </Button>
            <ActionButton kind="ghost" small icon={Undo2} run={withdraw}>
              Withdraw
            </ActionButton>
          </>
        )}
      </div>
    </div>
  );
}
