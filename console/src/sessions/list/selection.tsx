// Selecting several sessions, and acting on them together.
import { Archive, ArchiveRestore, Trash2 } from "lucide-react";
import { useRef, useState } from "react";
import type { Session } from "../../api/types";
import { ActionButton } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { runItem } from "../../ui/menu";
import { toast } from "../../ui/toast";
import { useCurrentUser } from "../../user";
import * as actions from "../actions";

export type Selection = ReturnType<typeof useSelection>;

/** Only sessions that are in the list count, so a filter never hides one that will be acted on. */
export function useSelection(sessions: Session[]) {
  const [ids, setIds] = useState(new Set<string>());
  const anchor = useRef<string>(undefined);
  const me = useCurrentUser().user_id;
  const selectable = sessions.filter((session) => session.owner_id === me);
  const select = (chosen: Session[]) => setIds(new Set(chosen.map((one) => one.session_id)));
  const toggle = (id: string, isRange = false) => {
    const indexOf = (id?: string) => selectable.findIndex((one) => one.session_id === id);
    const [from, to] = [indexOf(anchor.current), indexOf(id)];
    const start = isRange && from >= 0 ? from : to;
    const next = new Set(ids);
    for (const one of selectable.slice(Math.min(start, to), Math.max(start, to) + 1)) {
      next[ids.has(id) ? "delete" : "add"](one.session_id);
    }
    anchor.current = id;
    setIds(next);
  };
  const selected = selectable.filter((session) => ids.has(session.session_id));
  return { ids, selectable, selected, select, toggle };
}

export function SelectionBar({ selection }: { selection: Selection }) {
  const { selectable, selected, select } = selection;
  const perform =
    (sessions: Session[], act: (one: Session) => Promise<unknown>, done: string) => async () => {
      const failures = await actions.forEach(sessions, act);
      select(failures.map(({ session }) => session));
      await actions.refreshList();
      const [first] = failures;
      if (!first) return toast(`${done} ${actions.nameOf(sessions)}.`);
      const summary = `${done} ${sessions.length - failures.length} of ${sessions.length}. The others are still selected.`;
      throw new Error(`${summary} “${first.session.title}”: ${first.error.message}`);
    };
  const active = selected.filter(({ state }) => state !== "archived");
  const restorable = selected.filter(({ state, has_begun }) => state === "archived" && has_begun);
  const offered = [
    active.length > 0 && {
      title: "Archive",
      icon: Archive,
      keys: "e",
      run: perform(active, actions.archive, "Archived"),
      confirmation: actions.askToArchive(active),
    },
    restorable.length > 0 && {
      title: "Unarchive",
      icon: ArchiveRestore,
      run: perform(restorable, actions.unarchive, "Restored"),
    },
    selected.length > 0 && {
      title: "Delete",
      icon: Trash2,
      keys: "#",
      run: perform(selected, actions.remove, "Deleted"),
      confirmation: actions.askToDelete(selected),
    },
  ].filter((action) => !!action);
  const group = "List";
  useCommands([
    ...offered.map((action) => ({
      title: `${action.title} the selected sessions`,
      group,
      keys: action.keys,
      run: () => runItem(action),
    })),
    selected.length > 0 && { title: "Select none", group, keys: "escape", run: () => select([]) },
  ]);
  const isAll = selected.length > 0 && selected.length === selectable.length;
  return (
    <div className="list-bar">
      <label>
        <input
          type="checkbox"
          aria-label="Select all"
          disabled={selectable.length === 0}
          checked={isAll}
          ref={(box) => void (box && (box.indeterminate = selected.length > 0 && !isAll))}
          onChange={() => select(selected.length > 0 ? [] : selectable)}
        />
        <span role="status">
          {selected.length > 0 ? `${selected.length} selected` : "Select all"}
        </span>
      </label>
      {offered.map(({ title, icon, run, confirmation }) => (
        <ActionButton key={title} small {...{ icon, run, confirmation }}>
          {title}
        </ActionButton>
      ))}
    </div>
  );
}
