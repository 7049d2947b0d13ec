// What the user can do from the keyboard. The command palette lists these, and binds their keys.
import { useEffect, useRef } from "react";
import { createStore } from "./store";

export interface Command {
  title: string;
  /** The heading that it is listed under, such as "Session". */
  group: string;
  /** Such as `j`, `shift+v`, `mod+k` or `g>e`. Only those with `mod` work while typing. */
  keys?: string;
  /** A failure is shown as a toast. */
  run: () => unknown;
}

export const commands = createStore<Command[]>([]);

/** Offers commands for as long as the component is shown. A falsy entry is left out. */
export function useCommands(entries: (Command | false | null | undefined)[]) {
  const offered = entries.filter((entry) => !!entry);
  const latest = useRef(offered);
  latest.current = offered;
  const identity = JSON.stringify(offered);
  useEffect(() => {
    const added = latest.current.map((command, index) => ({
      ...command,
      run: () => latest.current[index]?.run(),
    }));
    commands.set([...added, ...commands.get()]);
    return () => commands.set(commands.get().filter((command) => !added.includes(command)));
  }, [identity]);
}
