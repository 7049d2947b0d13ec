// The controls of a form, each with its label, hint and error.
import { type ComponentProps, type ReactNode, useId } from "react";
import { ErrorText } from "./error";
import type { Binding } from "./form";

export interface Labelled {
  label: string;
  hint?: ReactNode;
  /** A button that is shown with an error, and mends it. */
  remedy?: ReactNode;
}

/** The attributes that tie a control to its label, hint and error. */
export interface ControlProps {
  id: string;
  "aria-describedby": string;
  "aria-invalid": boolean;
}

interface FieldProps extends Labelled {
  error?: Error;
  children: (control: ControlProps) => ReactNode;
}

function Notes({
  id,
  hint,
  error,
  remedy,
}: Omit<FieldProps, "label" | "children"> & { id: string }) {
  return (
    <div id={id} className="field-notes">
      {error && (
        <div className="field-error" role="alert">
          <ErrorText error={error} /> {remedy}
        </div>
      )}
      {hint && <small>{hint}</small>}
    </div>
  );
}

/** The frame around any control. */
export function Field({ label, children, ...notes }: FieldProps) {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {children({ id, "aria-describedby": `${id}-notes`, "aria-invalid": !!notes.error })}
      <Notes id={`${id}-notes`} {...notes} />
    </div>
  );
}

type TextProps = Labelled &
  Binding<string> &
  Pick<ComponentProps<"input">, "type" | "required" | "placeholder" | "disabled" | "inputMode"> & {
    onFocus?: () => void;
    /** Makes the field a text area, which grows from this many rows. */
    rows?: number;
    /** Uses a monospace font. */
    code?: boolean;
    suggestions?: string[];
  };

export function TextField(props: TextProps) {
  const { label, hint, remedy, error, onChange, rows, code, suggestions, ...rest } = props;
  const shared = {
    ...rest,
    className: code ? "code" : undefined,
    spellCheck: !code && !!rows,
    autoCapitalize: "off",
    autoComplete: "off",
    onChange: (event: { target: { value: string } }) => onChange(event.target.value),
  };
  return (
    <Field {...{ label, hint, remedy, error }}>
      {(control) =>
        rows ? (
          <textarea
            {...shared}
            {...control}
            rows={rows}
            style={rows > 1 ? { minHeight: `${rows + 1}lh` } : { paddingBlock: "0.28rem" }}
          />
        ) : (
          <>
            <input {...shared} {...control} list={suggestions && `${control.id}-list`} />
            {suggestions && (
              <datalist id={`${control.id}-list`}>
                {suggestions.map((value) => (
                  <option key={value} value={value} />
                ))}
              </datalist>
            )}
          </>
        )
      }
    </Field>
  );
}

export interface Option<T> {
  value: T;
  title: string;
  disabled?: boolean;
}

type SelectProps<T> = Labelled & Binding<T> & { options: Option<T>[]; disabled?: boolean };

export function SelectField<T extends string>(props: SelectProps<T>) {
  const { label, hint, remedy, error, onChange, options, ...rest } = props;
  return (
    <Field {...{ label, hint, remedy, error }}>
      {(control) => (
        <select {...rest} {...control} onChange={(event) => onChange(event.target.value as T)}>
          {options.map(({ title, ...option }) => (
            <option key={option.value} {...option}>
              {title}
            </option>
          ))}
        </select>
      )}
    </Field>
  );
}

export function Checkbox(props: Labelled & Binding<boolean> & { disabled?: boolean }) {
  const { label, name, value, onChange, disabled, ...notes } = props;
  const id = useId();
  return (
    <div className="checkbox">
      <input
        type="checkbox"
        {...{ id, name, disabled }}
        checked={value}
        onChange={(event) => onChange(event.target.checked)}
        aria-describedby={`${id}-notes`}
        aria-invalid={!!notes.error}
      />
      <label htmlFor={id}>{label}</label>
      <Notes id={`${id}-notes`} {...notes} />
    </div>
  );
}
