// Forms. What is typed is kept until it is saved or discarded, and an error stands by its field.
import { Check } from "lucide-react";
import {
  type FormEvent,
  type KeyboardEvent,
  type ReactNode,
  useEffect,
  useRef,
  useState,
} from "react";
import { useStored } from "../storage";
import { useAction } from "./action";
import { Button } from "./button";
import { ErrorMessage } from "./error";

/** Refuses a field's value. The server's refusals are `ApiError`s, which also have `field`. */
export class FieldError extends Error {
  constructor(
    readonly field: string,
    message: string,
  ) {
    super(message);
  }
}

/** Connects a control to a form. */
export interface Binding<T> {
  name: string;
  value: T;
  onChange: (value: T) => void;
  error?: Error;
}

export type FormState<T> = ReturnType<typeof useForm<T & object>>;

const isSame = (one: unknown, other: unknown) => JSON.stringify(one) === JSON.stringify(other);

/** The form's field that is, or contains, the refused one: `allow` contains `allow[2]`. */
function fieldOf(error: Error | undefined, names: string[]) {
  const path = error && "field" in error ? String(error.field) : "";
  return names.find((name) => [".", "["].some((next) => `${path}.`.startsWith(name + next)));
}

/**
 * Keeps a form's edits under `key`. Fields that were not edited follow `saved`. Name each field
 * after its path in the request, such as `resources.cpus`, and the server's errors will find it.
 */
export function useForm<T extends object>(key: string, saved: T, secrets: (keyof T)[] = []) {
  const [plain, setPlain] = useStored<Partial<T>>(`form ${key}`, {});
  const [hidden, setHidden] = useStored<Partial<T>>(`secrets ${key}`, {}, { isSecret: true });
  const action = useAction();
  const edits = { ...plain, ...hidden };
  const values: T = { ...saved, ...edits };
  const refused = fieldOf(action.error, Object.keys(values));
  const keep = (isKept: (name: keyof T, value: unknown) => boolean) => (old: Partial<T>) => {
    const kept = Object.entries(old).filter(([name, value]) => isKept(name as keyof T, value));
    return kept.length > 0 ? (Object.fromEntries(kept) as Partial<T>) : null;
  };
  const set = <K extends keyof T>(name: K, value: T[K]) => {
    const withoutUndone = keep((other) => other !== name || !isSame(value, saved[name]));
    const store = secrets.includes(name) ? setHidden : setPlain;
    store((old) => withoutUndone({ ...old, [name]: value }));
    if (!refused || refused === name) action.clear();
  };
  const drop = (update: ReturnType<typeof keep>) => [setPlain, setHidden].map((it) => it(update));
  return {
    values,
    /** Only the fields that the user has edited. */
    edits,
    isDirty: Object.entries(edits).some(([name, value]) => !isSame(value, saved[name as keyof T])),
    isBusy: action.isBusy,
    isDone: action.isDone,
    error: action.error,
    /** The field that `error` is about. */
    refused,
    set,
    field: <K extends keyof T & string>(name: K): Binding<T[K]> => ({
      name,
      value: values[name],
      onChange: (value) => set(name, value),
      error: refused === name ? action.error : undefined,
    }),
    discard: () => {
      drop(() => null);
      action.clear();
    },
    /** Forgets the edits once `perform` has succeeded, apart from any made in the meantime. */
    submit: (perform: (values: T) => unknown) =>
      action.run(async () => {
        await perform(values);
        drop(keep((name, value) => !isSame(value, values[name])));
      }),
  };
}

interface FormProps<T> {
  form: FormState<T>;
  /** If the form shows saved values, this should resolve only once they have been fetched again. */
  submit: (values: T) => unknown;
  /** The caption of the submit button. */
  button: string;
  /** Shown after a successful submit. A form with this also offers to discard unsaved edits. */
  done?: string;
  /** Controls to show next to the submit button. */
  beside?: ReactNode;
  /** Keeps the buttons in view while a long form has unsaved edits. */
  sticky?: boolean;
  children: ReactNode;
}

export function Form<T>({ form, submit, button, done, beside, sticky, children }: FormProps<T>) {
  const element = useRef<HTMLFormElement>(null);
  // An error about a field that is not shown goes to the foot, so that it is never lost.
  const [isHomeless, setHomeless] = useState(false);
  useEffect(() => {
    const refused = element.current?.querySelector<HTMLElement>("[aria-invalid=true]");
    refused?.closest("details")?.setAttribute("open", "");
    refused?.focus();
    setHomeless(!!form.error && !element.current?.querySelector(".field-error"));
  }, [form.error]);
  const onSubmit = (event: FormEvent) => {
    event.preventDefault();
    // React would pass the event from a dialog's form to the form that opened the dialog.
    event.stopPropagation();
    form.submit(submit);
  };
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    event.stopPropagation();
    element.current?.requestSubmit();
  };
  return (
    <form className="form" ref={element} onSubmit={onSubmit} onKeyDown={onKeyDown}>
      {children}
      <div className={sticky && form.isDirty ? "form-footer sticky" : "form-footer"}>
        {(!form.refused || isHomeless) && <ErrorMessage error={form.error} />}
        <div className="row">
          <Button
            type="submit"
            kind="primary"
            aria-busy={form.isBusy}
            onClick={(event) => event.detail > 1 && event.preventDefault()}
          >
            {button}
          </Button>
          {done && form.isDirty && <Button onClick={form.discard}>Discard changes</Button>}
          {beside}
          <span className="muted row" role="status">
            {done && form.isDirty && "Unsaved changes"}
            {done && !form.isDirty && form.isDone && (
              <>
                <Check aria-hidden /> {done}
              </>
            )}
          </span>
        </div>
      </div>
    </form>
  );
}
