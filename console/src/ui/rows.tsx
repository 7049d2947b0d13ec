// A list of things, each with a line about it and its own buttons. Unlike a table, it fits a phone.
import type { LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import "./rows.css";

export const Rows = ({ children }: { children: ReactNode }) => <ul className="rows">{children}</ul>;

interface RowProps {
  icon?: LucideIcon;
  title: ReactNode;
  badge?: ReactNode;
  /** The parts of the second line. A falsy one is left out. */
  notes?: ReactNode[];
  /** A failure, on a line of its own. */
  problem?: ReactNode;
  /** The row's buttons. */
  children?: ReactNode;
}

export function Row({ icon: Icon, title, badge, notes = [], problem, children }: RowProps) {
  return (
    <li>
      {Icon && <Icon aria-hidden />}
      <div className="rows-text">
        <div className="rows-title">
          <span>{title}</span>
          {badge}
        </div>
        <small className="rows-notes">
          {notes.map((note, index) => note && <span key={index}>{note}</span>)}
        </small>
        {problem && <small className="rows-problem">{problem}</small>}
      </div>
      {children && <div className="rows-actions">{children}</div>}
    </li>
  );
}

/** Values that are only read, each beside its name. */
export const Facts = ({ facts }: { facts: Record<string, ReactNode> }) => (
  <dl className="facts">
    {Object.entries(facts).map(
      ([name, value]) =>
        value && (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ),
    )}
  </dl>
);
