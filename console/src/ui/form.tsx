// Buttons, forms and fields. Each button and form shows its own progress and errors.
import type { ComponentChildren, JSX } from "preact";
import { useId, useState } from "preact/hooks";
import { type Children, ErrorMessage } from "./layout";

/** Returns a form field's value by name. An unchecked checkbox gives an empty string. */
export type FieldReader = (name: string) => string;

/** Tracks an async action, and ignores a second start while it is running. */
function useAction() {
  const [state, setState] = useState<{ busy?: boolean; done?: boolean; error?: Error }>({});
  const run = async (perform: () => Promise<unknown>) => {
    if (state.busy) return;
    setState({ busy: true });
    await perform().then(
      () => setState({ done: true }),
      (error: Error) => setState({ error }),
    );
  };
  return { ...state, run, clearDone: () => state.done && setState({}) };
}

interface ActionProps extends Children {
  run: () => Promise<unknown>;
  kind?: "primary" | "danger";
  /** A question that the user must confirm first. */
  confirmation?: string;
  /** The name for screen readers, if the caption alone is not clear. */
  label?: string;
}

export function ActionButton({ run, kind, confirmation, label, children }: ActionProps) {
  const action = useAction();
  return (
    <>
      <button
        type="button"
        class={kind}
        aria-label={label}
        aria-busy={action.busy}
        // Ignore the second click of a double click: by then, the button may apply to the next
        // turn or row.
        onClick={(event) =>
          event.detail < 2 && (!confirmation || confirm(confirmation)) && action.run(run)
        }
      >
        {children}
      </button>
      <ErrorMessage error={action.error} />
    </>
  );
}

interface FormProps extends Children {
  submit: (field: FieldReader) => Promise<unknown>;
  /** The caption of the submit button. */
  button: string;
  /** The text to show after a successful submit. */
  done?: string;
  resetOnSuccess?: boolean;
  /** Controls to show next to the submit button. */
  beside?: ComponentChildren;
}

export function fieldReader(form: HTMLFormElement): FieldReader {
  const data = new FormData(form);
  return (name) => data.getAll(name).join(", ");
}

export function Form({ submit, button, done, resetOnSuccess, beside, children }: FormProps) {
  const action = useAction();
  const onSubmit = (event: JSX.TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const form = event.currentTarget;
    const field = fieldReader(form);
    action.run(async () => {
      await submit(field);
      if (resetOnSuccess) form.reset();
    });
  };
  const onKeyDown = (event: JSX.TargetedKeyboardEvent<HTMLFormElement>) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey))
      event.currentTarget.requestSubmit();
  };
  return (
    <form onSubmit={onSubmit} onKeyDown={onKeyDown} onInput={action.clearDone}>
      {children}
      <ErrorMessage error={action.error} />
      <div class="row">
        <button class="primary" aria-busy={action.busy}>
          {button}
        </button>
        {beside}
        {done && (
          <span class="muted" role="status">
            {action.done && done}
          </span>
        )}
      </div>
    </form>
  );
}

interface FieldProps {
  label: string;
  name: string;
  hint?: ComponentChildren;
  initial?: string | number | null;
  type?: "password" | "number" | "email";
  /** Makes the field a text area. */
  rows?: number;
  /** Uses a monospace font. */
  code?: boolean;
  /** Makes the field a drop-down list. Each option is a value and its label. */
  options?: (readonly [string, string])[];
  suggestions?: string[];
  required?: boolean;
  placeholder?: string;
}

export function Field({
  label,
  hint,
  initial,
  type,
  rows,
  code,
  options,
  suggestions,
  ...rest
}: FieldProps) {
  const id = useId();
  const shared = {
    ...rest,
    id,
    class: code ? "code" : undefined,
    "aria-describedby": hint ? `${id}-hint` : undefined,
  };
  const textProps = {
    ...shared,
    defaultValue: String(initial ?? ""),
    spellcheck: !code && !!rows,
    autocapitalize: "off" as const,
  };
  return (
    <div class="field">
      <label for={id}>{label}</label>
      {options ? (
        <select {...shared}>
          {options.map(([value, text]) => (
            <option key={value} value={value} selected={value === initial}>
              {text}
            </option>
          ))}
        </select>
      ) : rows ? (
        <textarea {...textProps} rows={rows} />
      ) : (
        <input
          {...textProps}
          type={type}
          step={type === "number" ? "any" : undefined}
          autocomplete="off"
          list={suggestions && `${id}-list`}
        />
      )}
      {suggestions && (
        <datalist id={`${id}-list`}>
          {suggestions.map((value) => (
            <option key={value} value={value} />
          ))}
        </datalist>
      )}
      {hint && <small id={`${id}-hint`}>{hint}</small>}
    </div>
  );
}

/** Options for a `Field` whose labels are the same as their values. */
export const choices = (...values: string[]) => values.map((value) => [value, value] as const);

export function Checkbox({
  name,
  initial,
  children,
}: { name: string; initial?: boolean } & Children) {
  return (
    <label class="checkbox">
      <input type="checkbox" name={name} defaultChecked={initial} /> {children}
    </label>
  );
}
