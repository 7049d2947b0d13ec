// The sidebar: ways to start and find sessions, the live list, and the other sections.
import { List, type LucideIcon, PanelLeft, SquarePen } from "lucide-react";
import { Link, useLocation } from "wouter";
import { Button } from "../ui/button";
import { drawer, useSidebar } from "./layout";
import { useSections } from "./sections";

function Item({ title, href, icon: Icon }: { title: string; href: string; icon: LucideIcon }) {
  const [path] = useLocation();
  const isCurrent = path === href || (href !== "/sessions" && path.startsWith(`${href}/`));
  return (
    <Link className="sidebar-item" href={href} aria-current={isCurrent ? "page" : undefined}>
      <Icon aria-hidden /> {title}
    </Link>
  );
}

export function Sidebar() {
  const { toggle } = useSidebar();
  return (
    <aside
      className="sidebar"
      aria-label="Sidebar"
      onClick={({ target }) => (target as Element).closest("a") && drawer.set(false)}
    >
      <div className="sidebar-top">
        <span className="brand">
          <img src="/assets/icon.svg" alt="" width={20} height={20} /> berth
        </span>
        <Button kind="ghost" icon={PanelLeft} label="Hide the sidebar" onClick={toggle} />
      </div>
      <nav className="sidebar-links" aria-label="Tasks">
        <Item title="New task" href="/" icon={SquarePen} />
        <Item title="Sessions" href="/sessions" icon={List} />
      </nav>
      <div className="sidebar-sessions" />
      <nav className="sidebar-links sidebar-sections" aria-label="Sections">
        {useSections().map(({ title, href, icon }) => (
          <Item key={href} {...{ title, href, icon }} />
        ))}
      </nav>
    </aside>
  );
}
