// Asking before something that cannot be undone.
import { AlertDialog } from "@base-ui/react/alert-dialog";
import type { MouseEvent, ReactNode } from "react";
import { createStore } from "./store";

export interface Confirmation {
  /** The question, which names the thing: "Delete “Fix login”?" */
  title: string;
  /** What will happen. */
  body: ReactNode;
  /** The verb on the button that goes ahead. */
  action: string;
  /** Whether going ahead destroys something. The default is true. */
  isDestructive?: boolean;
}

const pending = createStore<(Confirmation & { resolve: (answer: boolean) => void }) | null>(null);

/** Resolves to whether the user wants to go ahead. */
export function confirm(confirmation: Confirmation): Promise<boolean> {
  pending.get()?.resolve(false);
  return new Promise((resolve) => pending.set({ ...confirmation, resolve }));
}

function answer(isConfirmed: boolean) {
  pending.get()?.resolve(isConfirmed);
  pending.set(null);
}

/** The second click of the double click that opened the dialog is no answer. */
const onClick = (isConfirmed: boolean) => (event: MouseEvent) =>
  event.detail < 2 && answer(isConfirmed);

export function ConfirmDialog() {
  const question = pending.useValue();
  return (
    <AlertDialog.Root open={!!question} onOpenChange={(isOpen) => isOpen || answer(false)}>
      <AlertDialog.Portal>
        <AlertDialog.Backdrop className="backdrop topmost" />
        <AlertDialog.Popup className="dialog topmost">
          <AlertDialog.Title>{question?.title}</AlertDialog.Title>
          <AlertDialog.Description render={<div className="muted" />}>
            {question?.body}
          </AlertDialog.Description>
          <div className="row end">
            <button className="button" onClick={onClick(false)}>
              Cancel
            </button>
            <button
              className={`button primary ${question?.isDestructive === false ? "" : "destructive"}`}
              onClick={onClick(true)}
            >
              {question?.action}
            </button>
          </div>
        </AlertDialog.Popup>
      </AlertDialog.Portal>
    </AlertDialog.Root>
  );
}
