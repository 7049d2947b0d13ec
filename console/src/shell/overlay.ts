// Which of the frame's own dialogs is open.
import { createStore } from "../ui/store";

export const overlay = createStore<"palette" | "shortcuts" | null>(null);
