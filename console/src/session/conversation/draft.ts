// The text in a session's message box.
import { useStored } from "../../storage";

export function useDraft(id: string) {
  const [text, set] = useStored(`message ${id}`, "");
  /** Puts text into the box, after whatever is there. */
  const add = (more: string) => set((old) => (old.trim() ? `${old.trimEnd()}\n\n${more}` : more));
  return { text, set, add };
}

export const MESSAGE_BOX_ID = "message-box";

export const focusMessageBox = () => document.getElementById(MESSAGE_BOX_ID)?.focus();
