// Follows the agent's to-do list. `TodoWrite` replaces it, and the task tools change one item.
import { clip, listOf, textOf } from "./input";
import type { Call, Todo } from "./rows";

export const TODO_TOOLS = ["TodoWrite", "TaskCreate", "TaskUpdate"];

const MAX_TODOS = 100;

export class TodoList {
  private items = new Map<string, Todo>();

  /** Applies a call that has succeeded, and returns the list. */
  apply({ tool, input, result = "", id }: Call): Todo[] {
    if (tool === "TodoWrite") {
      this.items.clear();
      listOf(input, "todos").forEach((item, index) =>
        this.set(`item ${index}`, textOf(item, "content"), textOf(item, "status")),
      );
    } else if (tool === "TaskCreate") {
      // Claude Code starts a new list once the last one is done.
      if ([...this.items.values()].every((it) => it.status === "completed")) this.items.clear();
      this.set(/#(\w+)/.exec(result)?.[1] ?? id, textOf(input, "subject"), "pending");
    } else {
      const key = textOf(input, "taskId");
      const old = this.items.get(key) ?? { text: `Task ${key}`, status: "pending" };
      this.set(key, textOf(input, "subject") || old.text, textOf(input, "status") || old.status);
    }
    return [...this.items.values()];
  }

  private set(key: string, text: string, status: string) {
    if (status === "deleted") this.items.delete(key);
    else if (this.items.has(key) || this.items.size < MAX_TODOS)
      this.items.set(key, { text: clip(text, 500), status });
  }
}
