// A form for a stored record. It saves only the settings that were edited in it, and only if nobody
// else has changed the same settings since.
import { type ComponentProps, useMemo, useRef, useState } from "react";
import { ApiError, hasCode } from "../api/client";
import { refreshAll } from "../api/queries";
import type { Schemas } from "../api/types";
import { useStored } from "../storage";
import { ActionButton } from "./button";
import { type Binding, Form, useForm } from "./form";
import { nest, readSettings, type Settings, showSettings, valueAt, type Values } from "./settings";
import { applyChanges, difference, type Fields, rebase } from "./settings-merge";

interface Options<S> {
  /** Names the draft, such as `environment ${id}`. */
  key: string;
  record: object;
  settings: S;
  /** Fetches the current record. */
  load: () => Promise<object>;
  /** Sends a PATCH, and returns the updated record. */
  save: (body: Schemas["Patch"]) => Promise<object>;
}

export type SettingsFormState<S extends Settings> = ReturnType<typeof useSettingsForm<S>>;

/**
 * For example, with `settings = { "limits.max_sessions": setting.optional(setting.wholeNumber) }`:
 * `<SettingsForm form={form}><TextField {...form.field("limits.max_sessions")} … /></SettingsForm>`
 */
export function useSettingsForm<S extends Settings>(options: Options<S>) {
  const { key, record, settings, load, save } = options;
  type Name = keyof S & string;
  const shown = useMemo(() => showSettings(settings, record), [settings, record]);
  const form = useForm(key, shown);
  // A draft may be days old, so each edit is kept with the stored value that it began from.
  const [origins, setOrigins] = useStored<Fields>(`origins ${key}`, {});
  const [conflict, setConflict] = useState<Error>();
  const latest = useRef(form);
  latest.current = form;
  const editedPaths = Object.keys(settings).filter((path) => path in form.edits);
  const originsIn = (source: object, paths: string[]) =>
    Object.fromEntries(paths.map((path) => [path, valueAt(source, path)]));

  const set = <K extends Name>(name: K, value: Values<S>[K]) => {
    if (!(name in form.edits)) setOrigins((old) => ({ ...old, ...originsIn(record, [name]) }));
    form.set(name, value);
  };
  const patch = (old: object, edited: Fields) => {
    const [expected, changes] = difference(old as Fields, edited);
    return save({ ...changes, expected });
  };
  /** Returns the old and the new values of the edited settings. */
  const readEdits = async () => {
    const from = { ...originsIn(record, editedPaths), ...origins };
    const old = nest(editedPaths.map((path) => [path, from[path]]));
    const edited = await readSettings(settings, form.edits);
    // A PATCH keeps a variable that it does not name.
    if (edited.variables) {
      const removed = Object.keys(old.variables ?? {}).map((name) => [name, null]);
      edited.variables = { ...Object.fromEntries(removed), ...edited.variables };
    }
    return difference(old, edited);
  };
  const perform = async (isForced: boolean) => {
    const [expected, changes] = await readEdits();
    const saved = await save({ ...changes, expected }).catch(async (error: unknown) => {
      if (!hasCode(error, "version_conflict")) throw error;
      const current = await load();
      const [applicable, conflicts] = rebase(expected, changes, current as Fields, { isForced });
      if (conflicts.length === 0) return patch(current, applicable);
      const summary = "Nothing was saved, because a setting that you edited was changed elsewhere.";
      const refusal = new ApiError([summary, ...conflicts].join("\n"), error.code);
      setConflict(refusal);
      throw refusal;
    });
    await refreshAll();
    // What was typed during the request now begins from the saved values.
    const { values } = latest.current;
    const retyped = Object.keys(settings).filter((path) => values[path] !== form.values[path]);
    const stillEdited = retyped.filter((path) => editedPaths.includes(path));
    setOrigins((old) => ({
      ...Object.fromEntries(Object.entries(old).filter(([path]) => retyped.includes(path))),
      ...originsIn(saved, stillEdited),
    }));
  };
  /** Gives up the edits that conflict, and keeps the others. */
  const takeTheirs = async () => {
    const current = await load();
    const [applicable] = rebase(...(await readEdits()), current as Fields);
    const merged = showSettings(settings, applyChanges(current as Fields, applicable));
    await refreshAll();
    form.discard();
    setOrigins(originsIn(current, editedPaths));
    const theirs = showSettings(settings, current);
    for (const path of editedPaths) {
      const isKept = JSON.stringify(merged[path]) !== JSON.stringify(theirs[path]);
      if (isKept) latest.current.set(path, merged[path]!);
    }
  };
  return {
    ...form,
    set,
    field: <K extends Name>(name: K): Binding<Values<S>[K]> => ({
      ...form.field(name),
      onChange: (value) => set(name, value),
    }),
    save: () => perform(false),
    /** Present while the error that is shown is a conflict. */
    conflict: conflict &&
      conflict === form.error && { takeTheirs, keepMine: () => form.submit(() => perform(true)) },
  };
}

type Props<S extends Settings> = Partial<
  Pick<ComponentProps<typeof Form>, "button" | "done" | "sticky" | "children">
> & { form: SettingsFormState<S> };

export function SettingsForm<S extends Settings>({ form, children, ...rest }: Props<S>) {
  const beside = form.conflict && (
    <>
      <ActionButton run={form.conflict.keepMine}>Save mine anyway</ActionButton>
      <ActionButton
        run={form.conflict.takeTheirs}
        confirmation={{
          title: "Load the settings that were changed elsewhere?",
          body: "They replace your edits of the same settings. Your other edits are kept.",
          action: "Load",
        }}
      >
        Load the current settings
      </ActionButton>
    </>
  );
  return (
    <Form<Values<S>>
      form={form as never}
      submit={form.save}
      button="Save"
      done="Saved."
      beside={beside}
      {...rest}
    >
      {children}
    </Form>
  );
}
