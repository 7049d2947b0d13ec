import { type ComponentChildren, Fragment } from "preact";
import { useRef, useState } from "preact/hooks";
import { ApiError, call, get } from "./api";
import { difference, type Fields, merged, rebase } from "./edits";
import { Action, Form, readerOf } from "./ui";

interface Props<T> {
  /** The route that takes a PATCH. */
  path: string;
  record: T;
  /** The settings as the form has them now. It may throw to refuse them. */
  read: (field: (name: string) => string, shown: T) => Fields;
  /** Reads the record again. By default that is a GET of `path`. */
  load?: () => Promise<T>;
  button?: string;
  done: string;
  saved?: () => void;
  children: (shown: T) => ComponentChildren;
}

/** Saves only what was edited here, and only if nobody has changed the same settings since the form was filled. */
export function SettingsForm<T extends object>({ path, record, read, load, button, done, saved, children }: Props<T>) {
  // Edits are measured from `base`, however often the page loads the record again. The fields start as `shown`.
  const [{ base, shown, round }, setFilled] = useState({ base: record, shown: record, round: 0 });
  const [hasConflict, setConflict] = useState(false);
  const [resets, setResets] = useState(0);
  const inside = useRef<HTMLInputElement>(null);
  const fill = (base: T, shown = base) => {
    setFilled({ base, shown, round: round + 1 });
    setConflict(false);
    saved?.();
  };
  const patch = (old: T, edited: Fields) => {
    const [expected, changes] = difference(old as Fields, edited);
    return call<T>("PATCH", path, { ...changes, expected });
  };
  const compare = async (edited: Fields) => {
    const current = await (load?.() ?? get<T>(path));
    const [kept, conflicts] = rebase(...difference(base as Fields, edited), current as Fields);
    return { current, kept, conflicts };
  };
  const submit = async (field: (name: string) => string) => {
    const edited = read(field, base);
    const answer = await patch(base, edited).catch(async (error: unknown) => {
      if (!(error instanceof ApiError && error.status === 409)) throw error;
      const { current, kept, conflicts } = await compare(edited);
      setConflict(conflicts.length > 0);
      if (conflicts.length === 0) return patch(current, kept);
      throw new Error(
        ["Nothing was saved, because some of what you edited was changed elsewhere.", ...conflicts].join("\n"),
      );
    });
    fill(load ? await load() : answer);
  };
  const refresh = async () => {
    const { current, kept } = await compare(read(readerOf(inside.current!.form!), base));
    fill(current, merged(current as Fields, kept) as T);
    setResets(resets + 1);
  };
  const beside = hasConflict && (
    <Action
      ask="Show the current values of the settings that were changed elsewhere? Your other edits stay."
      run={refresh}
    >
      Load the current settings
    </Action>
  );
  return (
    <Form key={resets} button={button ?? "Save"} done={done} submit={submit} beside={beside}>
      <Fragment key={round}>{children(shown)}</Fragment>
      <input type="hidden" ref={inside} />
    </Form>
  );
}
