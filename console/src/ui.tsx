import type { ComponentChildren, JSX } from "preact";
import { useEffect, useId, useState } from "preact/hooks";
import type { Loading } from "./api";
import { words } from "./format";

type Children = { children?: ComponentChildren };

export function Page({ title, actions, children }: { title: string; actions?: ComponentChildren } & Children) {
  useEffect(() => void (document.title = `${title} · berth`), [title]);
  return (
    <>
      <div class="title">
        <h1>{title}</h1>
        {actions && <div class="row">{actions}</div>}
      </div>
      {children}
    </>
  );
}

export function Card({ title, children }: { title: string } & Children) {
  return (
    <section class="card">
      <h2>{title}</h2>
      {children}
    </section>
  );
}

export function Problem({ error, retry }: { error?: Error; retry?: () => void }) {
  if (!error) return null;
  return (
    <p class="problem" role="alert">
      {error.message} {retry && <button onClick={retry}>Try again</button>}
    </p>
  );
}

export function Loaded<T>({ from, children }: { from: Loading<T>; children: (data: T) => ComponentChildren }) {
  return (
    <>
      <Problem error={from.error} retry={from.reload} />
      {from.data !== undefined
        ? children(from.data)
        : !from.error && (
            <p class="empty" role="status">
              Loading…
            </p>
          )}
    </>
  );
}

export const Empty = ({ children }: Children) => <p class="empty">{children}</p>;

const TONES = {
  good: "succeeded success done cached allowed open merged placed",
  busy: "running starting queued in_progress pending ordered",
  warn: "needs_input paused backing_off",
  bad: "failed failure error timed_out denied circuit_broken disabled",
};

export function Badge({ is, children }: { is: string } & Children) {
  const tone = Object.entries(TONES).find(([, states]) => states.split(" ").includes(is))?.[0] ?? "";
  return <span class={`badge ${tone}`}>{children ?? words(is)}</span>;
}

/** A link whose address came from outside. Only the web's are followed. */
export function Outside({ href, children }: { href: string } & Children) {
  if (!/^https?:\/\//i.test(href)) return <>{children}</>;
  return (
    <a href={href} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

function useWork() {
  const [state, setState] = useState<{ busy?: boolean; done?: boolean; error?: Error }>({});
  const run = async (work: () => Promise<unknown>) => {
    if (state.busy) return;
    setState({ busy: true });
    await work().then(
      () => setState({ done: true }),
      (error: Error) => setState({ error }),
    );
  };
  return { ...state, run, forget: () => state.done && setState({}) };
}

interface ActionProps extends Children {
  run: () => Promise<unknown>;
  kind?: "primary" | "danger";
  /** A question to ask first. */
  ask?: string;
  label?: string;
}

export function Action({ run, kind, ask, label, children }: ActionProps) {
  const work = useWork();
  return (
    <>
      <button
        type="button"
        class={kind}
        aria-label={label}
        aria-busy={work.busy}
        // By the second click of a double click, the button may stand for the next turn or the next row.
        onClick={(event) => event.detail < 2 && (!ask || confirm(ask)) && work.run(run)}
      >
        {children}
      </button>
      <Problem error={work.error} />
    </>
  );
}

interface FormProps extends Children {
  /** It is given a reader of the fields by name. A box that is not ticked reads as empty. */
  submit: (field: (name: string) => string) => Promise<unknown>;
  button: string;
  /** What to say when it has worked. */
  done?: string;
  clears?: boolean;
  beside?: ComponentChildren;
}

export function readerOf(form: HTMLFormElement): (name: string) => string {
  const data = new FormData(form);
  return (name) => data.getAll(name).join(", ");
}

export function Form({ submit, button, done, clears, beside, children }: FormProps) {
  const work = useWork();
  const onSubmit = (event: JSX.TargetedSubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const form = event.currentTarget;
    const field = readerOf(form);
    work.run(async () => {
      await submit(field);
      if (clears) form.reset();
    });
  };
  const onKeyDown = (event: JSX.TargetedKeyboardEvent<HTMLFormElement>) => {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) event.currentTarget.requestSubmit();
  };
  return (
    <form onSubmit={onSubmit} onKeyDown={onKeyDown} onInput={work.forget}>
      {children}
      <Problem error={work.error} />
      <div class="row">
        <button class="primary" aria-busy={work.busy}>
          {button}
        </button>
        {beside}
        {done && (
          <span class="muted" role="status">
            {work.done && done}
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
  rows?: number;
  code?: boolean;
  /** Each is a value and its label. */
  options?: (readonly [string, string])[];
  suggestions?: string[];
  required?: boolean;
  placeholder?: string;
}

export function Field({ label, hint, initial, type, rows, code, options, suggestions, ...rest }: FieldProps) {
  const id = useId();
  const shared = { ...rest, id, class: code ? "code" : undefined, "aria-describedby": hint ? `${id}-hint` : undefined };
  const typed = {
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
        <textarea {...typed} rows={rows} />
      ) : (
        <input
          {...typed}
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

export const choices = (...values: string[]) => values.map((value) => [value, value] as const);

export function Tick({ name, initial, children }: { name: string; initial?: boolean } & Children) {
  return (
    <label class="tick">
      <input type="checkbox" name={name} defaultChecked={initial} /> {children}
    </label>
  );
}

/** On a phone each row becomes a block, with the column's name before each cell. */
export function Table({
  head,
  rows,
  empty,
}: {
  head: string[];
  rows: ComponentChildren[][];
  empty: ComponentChildren;
}) {
  if (rows.length === 0) return <Empty>{empty}</Empty>;
  return (
    <table class="list">
      <thead>
        <tr>
          {head.map((name) => (
            <th key={name} scope="col">
              {name || <span class="unseen">Actions</span>}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((cells, at) => (
          <tr key={at}>
            {cells.map((cell, at) => (
              <td key={at} data-name={head[at]}>
                {cell}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}

/** The window gets this when something is copied, which takes the place of whatever was copied before. */
const COPIED = "berth-copied";

export function Copy({ text, label }: { text: string; label: string }) {
  const [last, setLast] = useState<{ text: string; said: string }>();
  const said = last?.text === text ? last.said : "Copy";
  const id = useId();
  useEffect(() => {
    const forget = () => setLast(undefined);
    addEventListener(COPIED, forget);
    return () => removeEventListener(COPIED, forget);
  }, []);
  const note = (said: string) => {
    dispatchEvent(new Event(COPIED));
    setLast({ text, said });
  };
  // A page on plain HTTP has no clipboard.
  const copy = async () => navigator.clipboard.writeText(text);
  const select = () => (getSelection()?.selectAllChildren(document.getElementById(id)!), "Selected");
  return (
    <div class="copy">
      <code id={id}>{text}</code>
      <button
        type="button"
        title={label}
        onClick={() =>
          copy()
            .then(() => "Copied", select)
            .then(note)
        }
      >
        {said} <span class="unseen">{label}</span>
      </button>
    </div>
  );
}
