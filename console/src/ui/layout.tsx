// The components that display things: pages, cards, tables, badges and errors.
import type { ComponentChildren } from "preact";
import { useEffect } from "preact/hooks";
import { ApiError } from "../api/client";
import type { ErrorCode } from "../api/types";
import { words } from "../format";
import type { Loading } from "../hooks";

export type Children = { children?: ComponentChildren };

export function Page({
  title,
  actions,
  children,
}: { title: string; actions?: ComponentChildren } & Children) {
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

/** A failure's code, shown beside its message so that it can be looked up in the manual. */
export function Code({ code }: { code?: ErrorCode | null }) {
  return code && code !== "unknown" ? <code class="error-code">{code}</code> : null;
}

export function ErrorMessage({ error, retry }: { error?: Error; retry?: () => void }) {
  if (!error) return null;
  return (
    <p class="error" role="alert">
      {error.message} {error instanceof ApiError && <Code code={error.code} />}{" "}
      {retry && <button onClick={retry}>Try again</button>}
    </p>
  );
}

/** Renders `children` once the data has loaded, and the error if loading failed. */
export function Loaded<T>({
  from,
  children,
}: {
  from: Loading<T>;
  children: (data: T) => ComponentChildren;
}) {
  return (
    <>
      <ErrorMessage error={from.error} retry={from.reload} />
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

/** The statuses that get each badge colour. */
const TONES = {
  good: "succeeded success done cached allowed open merged placed",
  busy: "running starting queued in_progress pending ordered",
  warn: "needs_input paused backing_off",
  bad: "failed failure error timed_out denied circuit_broken disabled",
};

export function Badge({ status, children }: { status: string } & Children) {
  const tone =
    Object.entries(TONES).find(([, states]) => states.split(" ").includes(status))?.[0] ?? "";
  return <span class={`badge ${tone}`}>{children ?? words(status)}</span>;
}

/** A link to an untrusted URL. Anything but http and https is shown as plain text. */
export function ExternalLink({ href, children }: { href: string } & Children) {
  if (!/^https?:\/\//i.test(href)) return <>{children}</>;
  return (
    <a href={href} target="_blank" rel="noopener noreferrer">
      {children}
    </a>
  );
}

/** On a phone, each row becomes a block with the column's name before each cell. */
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
              {name || <span class="visually-hidden">Actions</span>}
            </th>
          ))}
        </tr>
      </thead>
      <tbody>
        {rows.map((cells, index) => (
          <tr key={index}>
            {cells.map((cell, index) => (
              <td key={index} data-name={head[index]}>
                {cell}
              </td>
            ))}
          </tr>
        ))}
      </tbody>
    </table>
  );
}
