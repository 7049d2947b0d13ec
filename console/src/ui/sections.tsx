// Dividing a long page: tabs that follow the URL's fragment, and a fold for rare settings.
import "./sections.css";
import { ChevronRight } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { useLocationProperty } from "wouter/use-browser-location";
import type { Children } from "./layout";

export interface Tab {
  /** The fragment, without its `#`. */
  name: string;
  title: string;
  count?: number;
  hasEdits?: boolean;
}

/** The tab that the URL names, or else the first. */
export function useTab(tabs: Pick<Tab, "name">[]): string {
  const fragment = useLocationProperty(() => location.hash.slice(1));
  return (tabs.find(({ name }) => name === fragment) ?? tabs[0]!).name;
}

export function Tabs({ label, tabs }: { label: string; tabs: Tab[] }) {
  const current = useTab(tabs);
  return (
    <nav className="tabs section-tabs" aria-label={label}>
      {tabs.map(({ name, title, count, hasEdits }) => (
        <Link
          key={name}
          href={`${location.pathname}#${name}`}
          replace
          aria-current={name === current ? "page" : undefined}
          aria-description={hasEdits ? "Has unsaved changes" : undefined}
        >
          {title}
          {!!count && <small aria-hidden>{count}</small>}
          {hasEdits && <span className="section-edited" />}
        </Link>
      ))}
    </nav>
  );
}

/** `startsOpen` is for a fold that has something set, which should not be overlooked. */
export function Fold(props: { title: string; startsOpen?: boolean } & Children) {
  const [startsOpen] = useState(props.startsOpen);
  return (
    <details className="section-fold" open={startsOpen}>
      <summary>
        <ChevronRight aria-hidden /> {props.title}
      </summary>
      <div className="form">{props.children}</div>
    </details>
  );
}
