// The sidebar: ways to start and find sessions, the live list, and the other sections.
import { List, type LucideIcon, PanelLeft, Search, SquarePen } from "lucide-react";
import { Link, useLocation } from "wouter";
import { LiveList } from "../sessions/live-list";
import { Button } from "../ui/button";
import { Keys } from "./key-bindings";
import { drawer, useSidebar } from "./layout";
import { overlay } from "./overlay";
import { useSections } from "./sections";
import { UserMenu } from "./user-menu";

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
  const { toggle, coversPage } = useSidebar();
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
        <Button
          kind="ghost"
          icon={PanelLeft}
          label="Hide the sidebar"
          autoFocus={coversPage}
          onClick={toggle}
        />
      </div>
      <nav className="sidebar-links" aria-label="Tasks">
        <Item title="New task" href="/" icon={SquarePen} />
        <button className="sidebar-item" onClick={() => overlay.set("palette")}>
          <Search aria-hidden /> Search
          <span className="sidebar-keys" aria-hidden>
            <Keys keys="mod+k" />
          </span>
        </button>
        <Item title="Sessions" href="/sessions" icon={List} />
      </nav>
      <LiveList />
      <nav className="sidebar-links sidebar-sections" aria-label="Sections">
        {useSections().map(({ title, href, icon }) => (
          <Item key={href} {...{ title, href, icon }} />
        ))}
      </nav>
      <UserMenu />
    </aside>
  );
}
