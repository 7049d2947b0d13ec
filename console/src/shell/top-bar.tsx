// What stands in for the sidebar while that is out of view.
import { PanelLeft, Search, SquarePen } from "lucide-react";
import { Link } from "wouter";
import { countWaiting } from "../sessions/groups";
import { overview } from "../sessions/overview";
import { Button } from "../ui/button";
import { useSidebar } from "./layout";
import { overlay } from "./overlay";

/** Brings the sidebar back. It has a dot while a session needs the user. */
export function SidebarButton() {
  const { isShown, coversPage, toggle } = useSidebar();
  const waiting = countWaiting(overview.useValue().data);
  if (isShown && !coversPage) return null;
  return (
    <Button
      kind="ghost"
      className={waiting > 0 ? "sidebar-button has-waiting" : "sidebar-button"}
      icon={PanelLeft}
      label="Show the sidebar"
      aria-description={waiting > 0 ? `Sessions that need you: ${waiting}` : undefined}
      onClick={toggle}
    />
  );
}

/** A session's page has its own header instead. */
export const TopBar = () => (
  <div className="shell-bar">
    <SidebarButton />
    <Button kind="ghost" icon={Search} label="Search" onClick={() => overlay.set("palette")} />
    <Link className="button ghost icon-only" href="/" aria-label="New task" title="New task">
      <SquarePen aria-hidden />
    </Link>
  </div>
);
