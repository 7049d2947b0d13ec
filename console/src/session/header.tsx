import { SidebarButton } from "../shell/sidebar-button";
import { Badge } from "../ui/layout";
import type { SessionProps } from "./props";

export const Header = ({ session }: SessionProps) => (
  <div className="session-header">
    <SidebarButton />
    <h1 className="truncate">{session.title}</h1>
    <span role="status" className="session-state" data-state={session.state}>
      <Badge status={session.state} />
    </span>
  </div>
);
