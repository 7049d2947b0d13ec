import { type ComponentChildren, Fragment } from "preact";
import { useState } from "preact/hooks";
import { ApiError, call, get } from "./api";
import { Action, Form } from "./ui";

type Fields = Record<string, unknown>;

const isObject = (value: unknown): value is Fields => !!value && typeof value === "object" && !Array.isArray(value);

/** The old and the new values of the fields of `edited` that differ. */
function difference(old: Fields, edited: Fields): [Fields, Fields] {
  const before: [string, unknown][] = [];
  const after: [string, unknown][] = [];
  for (const [key, to] of Object.entries(edited)) {
    const from = Object.hasOwn(old, key) ? old[key] : null;
    const pair = isObject(from) && isObject(to) ? difference(from, to) : [from, to];
    if (JSON.stringify(pair[0]) === JSON.stringify(pair[1])) continue;
    before.push([key, pair[0]]);
    after.push([key, pair[1]]);
  }
  return [Object.fromEntries(before), Object.fromEntries(after)];
}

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
  // The fields and the comparison must start from the same values, however often the page loads the record again.
  const [{ shown, round }, setFilled] = useState({ shown: record, round: 0 });
  const [hasConflict, setConflict] = useState(false);
  const [resets, setResets] = useState(0);
  const fill = (shown: T) => {
    setFilled({ shown, round: round + 1 });
    setConflict(false);
    saved?.();
  };
  const submit = async (field: (name: string) => string) => {
    const [expected, changes] = difference(shown as Fields, read(field, shown));
    const answer = await call<T>("PATCH", path, { ...changes, expected }).catch((error: unknown) => {
      setConflict(error instanceof ApiError && error.status === 409);
      throw error;
    });
    fill(load ? await load() : answer);
  };
  const discard = async () => {
    fill(await (load?.() ?? get<T>(path)));
    setResets(resets + 1);
  };
  const beside = hasConflict && (
    <Action ask="Discard your edits, and show the settings as they are now?" run={discard}>
      Load the current settings
    </Action>
  );
  return (
    <Form key={resets} button={button ?? "Save"} done={done} submit={submit} beside={beside}>
      <Fragment key={round}>{children(shown)}</Fragment>
    </Form>
  );
}
