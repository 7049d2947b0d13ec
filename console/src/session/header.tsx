// A session's title, state and menu.
import { Users } from "lucide-react";
import { useState } from "react";
import type { Session } from "../api/types";
import { cost, repositoryName } from "../format";
import { STATES } from "../sessions/state-icon";
import { SidebarButton } from "../shell/top-bar";
import { useCommands } from "../ui/commands";
import { Dialog } from "../ui/dialog";
import { Badge } from "../ui/layout";
import { Menu, runItem } from "../ui/menu";
import { type DialogName, DIALOGS } from "./dialogs";
import { type SessionItem, useMenuItems } from "./menu-items";
import type { SessionProps } from "./props";
import { Title } from "./title";

const stateOf = ({ state, becomes }: Session) =>
  becomes ? (becomes === "archived" ? "Archiving" : "Stopping") : STATES[state].title;

export function Header(props: SessionProps) {
  const { session, isMine } = props;
  const [opened, open] = useState<DialogName>();
  const groups: SessionItem[][] = useMenuItems(props, open);
  useCommands(
    groups.flat().map((item) => ({
      title: item.title,
      group: "This session",
      keys: item.keys,
      run: () => runItem(item),
    })),
  );
  const dialog = opened && DIALOGS[opened];
  const close = () => open(undefined);
  const [first, ...others] = session.repositories.map(repositoryName);
  const facts = [
    first ? `${first}${others.length > 0 ? ` +${others.length}` : ""}` : session.upload?.name,
    session.environment,
    session.usage.cost_usd && cost(session.usage.cost_usd),
  ];
  const sharing = isMine ? "Shared with the team" : `Shared by ${session.owner}`;
  return (
    <div className="session-header">
      <SidebarButton />
      <Title {...{ session, isMine }} />
      <span role="status" className="session-state" data-state={session.state}>
        <Badge status={session.state}>{stateOf(session)}</Badge>
      </span>
      {session.shared && (
        <span className="session-shared" title={sharing}>
          <Users role="img" aria-label={sharing} />
        </span>
      )}
      <button className="session-facts truncate" title="Details" onClick={() => open("details")}>
        {facts.filter(Boolean).join(" · ")}
      </button>
      <Menu
        label="Session actions"
        items={groups.flatMap((group) => ["separator" as const, ...group]).slice(1)}
      />
      {dialog && (
        <Dialog title={dialog.title} isOpen onClose={close}>
          <dialog.Content {...props} close={close} />
        </Dialog>
      )}
    </div>
  );
}
