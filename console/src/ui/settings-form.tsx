import { type ComponentChildren, Fragment } from "preact";
import { useRef, useState } from "preact/hooks";
import { ApiError, hasCode } from "../api/client";
import type { Changes, Schemas } from "../api/types";
import { ActionButton, type FieldReader, Form, fieldReader } from "./form";
import { applyChanges, difference, type Fields, rebase } from "./settings-merge";

interface Props<T> {
  record: T;
  /** Reads the settings from the form's fields. It may throw to reject them. */
  read: (field: FieldReader, record: T) => Changes<T>;
  /** Fetches the current record. */
  load: () => Promise<T>;
  /** Sends a PATCH, and returns the updated record. */
  save: (body: Schemas["Patch"]) => Promise<T>;
  button?: string;
  done: string;
  onSaved?: () => void;
  children: (shown: T) => ComponentChildren;
}

/**
 * A form that saves only the settings that were edited in it, and only if nobody else has changed
 * the same settings since the form was filled.
 */
export function SettingsForm<T extends object>(props: Props<T>) {
  const { record, read, load, save, button, done, onSaved, children } = props;
  // Edits are compared with `base`, which stays the same when the page reloads the record.
  // `shown` has the fields' initial values, and a new `version` resets the fields to them.
  const [{ base, shown, version }, setFilled] = useState({
    base: record,
    shown: record,
    version: 0,
  });
  const [hasConflict, setConflict] = useState(false);
  const [resets, setResets] = useState(0);
  const hiddenInput = useRef<HTMLInputElement>(null);
  const fill = (base: T, shown = base) => {
    setFilled({ base, shown, version: version + 1 });
    setConflict(false);
    onSaved?.();
  };
  const patch = (old: T, edited: Fields) => {
    const [expected, changes] = difference(old as Fields, edited);
    return save({ ...changes, expected });
  };
  const rebaseOnCurrent = async (edited: Fields) => {
    const current = await load();
    const [applicable, conflicts] = rebase(
      ...difference(base as Fields, edited),
      current as Fields,
    );
    return { current, applicable, conflicts };
  };
  const submit = async (field: FieldReader) => {
    const edited = read(field, base);
    const updated = await patch(base, edited).catch(async (error: unknown) => {
      if (!hasCode(error, "version_conflict")) throw error;
      const { current, applicable, conflicts } = await rebaseOnCurrent(edited);
      setConflict(conflicts.length > 0);
      if (conflicts.length === 0) return patch(current, applicable);
      const summary = "Nothing was saved, because a setting that you edited was changed elsewhere.";
      throw new ApiError([summary, ...conflicts].join("\n"), error.code);
    });
    fill(updated);
  };
  const refresh = async () => {
    const edited = read(fieldReader(hiddenInput.current!.form!), base);
    const { current, applicable } = await rebaseOnCurrent(edited);
    fill(current, applyChanges(current as Fields, applicable) as T);
    setResets(resets + 1);
  };
  const beside = hasConflict && (
    <ActionButton
      confirmation="Load the settings that were changed elsewhere? Your other edits are kept."
      run={refresh}
    >
      Load the current settings
    </ActionButton>
  );
  return (
    <Form key={resets} button={button ?? "Save"} done={done} submit={submit} beside={beside}>
      <Fragment key={version}>{children(shown)}</Fragment>
      <input type="hidden" ref={hiddenInput} />
    </Form>
  );
}
