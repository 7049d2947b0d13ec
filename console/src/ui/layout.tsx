// The components that lay things out: pages, cards, badges and empty states.
import type { UseQueryResult } from "@tanstack/react-query";
import { ChevronRight, type LucideIcon } from "lucide-react";
import { type ReactNode, Suspense, useId } from "react";
import { Link } from "wouter";
import { words } from "../format";
import { takeFocus } from "../shell/focus";
import { useTitle } from "../shell/title";
import { ErrorBoundary, ErrorMessage } from "./error";

export type Children = { children?: ReactNode };

interface PageProps extends Children {
  title: string;
  description?: ReactNode;
  /** The list that this page is an item of. */
  parent?: { title: string; href: string };
  actions?: ReactNode;
}

/** A page that scrolls as a whole. */
export function Page({ title, description, parent, actions, children }: PageProps) {
  useTitle(title);
  return (
    <div className="page" tabIndex={-1} ref={takeFocus}>
      <div className="page-body">
        <header className="page-header">
          <div>
            {parent && (
              <Link className="parent" href={parent.href}>
                {parent.title} <ChevronRight aria-hidden />
              </Link>
            )}
            <h1>{title}</h1>
            {description && <div className="muted">{description}</div>}
          </div>
          {actions && <div className="row">{actions}</div>}
        </header>
        {children}
      </div>
    </div>
  );
}

interface CardProps extends Children {
  title: string;
  description?: ReactNode;
  actions?: ReactNode;
  id?: string;
}

export function Card({ title, description, actions, id, children }: CardProps) {
  const heading = useId();
  return (
    <section className="card" id={id} aria-labelledby={heading}>
      <header>
        <div>
          <h2 id={heading}>{title}</h2>
          {description && <div className="muted">{description}</div>}
        </div>
        {actions && <div className="row">{actions}</div>}
      </header>
      {children}
    </section>
  );
}

export const Spinner = () => <span className="spinner" aria-hidden />;

export const Loading = () => (
  <p className="loading" role="status">
    <Spinner /> Loading…
  </p>
);

/** Renders `children` once the data has loaded, and the error if loading failed. */
export function Loaded<T>(props: { from: UseQueryResult<T>; children: (data: T) => ReactNode }) {
  const { data, error, refetch } = props.from;
  return (
    <>
      <ErrorMessage error={error} retry={refetch} />
      {data !== undefined ? props.children(data) : !error && <Loading />}
    </>
  );
}

/** Wraps a component that is loaded with `lazy`. */
export const OnDemand = ({ children }: Children) => (
  <ErrorBoundary>
    <Suspense fallback={<Loading />}>{children}</Suspense>
  </ErrorBoundary>
);

interface EmptyProps extends Children {
  icon?: LucideIcon;
  title?: string;
  action?: ReactNode;
}

export const Empty = ({ icon: Icon, title, action, children }: EmptyProps) => (
  <div className="empty">
    {Icon && <Icon aria-hidden />}
    {title && <strong>{title}</strong>}
    {children && <div>{children}</div>}
    {action}
  </div>
);

/** The statuses that get each colour. */
const TONES = {
  good: "succeeded success done cached allowed open merged placed",
  busy: "running starting queued in_progress pending ordered",
  warn: "needs_input paused backing_off",
  bad: "failed failure error timed_out denied circuit_broken disabled",
};

export type Tone = keyof typeof TONES;

export const toneOf = (status: string) =>
  (Object.keys(TONES) as Tone[]).find((tone) => TONES[tone].split(" ").includes(status));

export function Badge({ status, tone, children }: { status?: string; tone?: Tone } & Children) {
  const colour = tone ?? toneOf(status ?? "") ?? "";
  return <span className={`badge ${colour}`}>{children ?? words(status ?? "")}</span>;
}

/** A link to an untrusted URL. Anything but http and https is shown as plain text. */
export function ExternalLink(props: { href: string; className?: string } & Children) {
  if (!/^https?:\/\//i.test(props.href)) return props.children;
  return <a {...props} target="_blank" rel="noopener noreferrer" />;
}
