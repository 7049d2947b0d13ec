// The links to a session's panes, and the buttons that widen and close the pane.
import { Maximize2, MessageSquare, Minimize2, PanelRight } from "lucide-react";
import type { MouseEvent } from "react";
import { Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import type { Arrangement } from "./arrangement";
import type { Pane } from "./panes";

export function PaneTabs({ arrangement }: { arrangement: Arrangement }) {
  const { panes, pane, hasRoom, showsConversation, hrefOf, show, toggle, toggleWidth } =
    arrangement;
  const group = "Panes";
  const widthTitle = showsConversation ? "Widen the pane" : "Show the conversation too";
  const toggleTitle = pane ? "Close the pane" : "Open the pane";
  useCommands([
    ...panes.map((one) => ({
      title: `Show ${one.title.toLowerCase()}`,
      group,
      keys: one.keys,
      run: () => show(one),
    })),
    { title: toggleTitle, group, keys: "]", run: toggle },
    hasRoom && { title: widthTitle, group, keys: "}", run: toggleWidth },
  ]);
  const tab = (target?: Pane) => {
    const { title, icon: Icon } = target ?? { title: "Conversation", icon: MessageSquare };
    const onClick = (event: MouseEvent) => {
      if (event.ctrlKey || event.metaKey || event.shiftKey) return;
      event.preventDefault();
      show(target);
    };
    return (
      <a
        key={title}
        href={hrefOf(target)}
        title={title}
        aria-current={target === pane ? "page" : undefined}
        onClick={onClick}
      >
        <Icon aria-hidden /> <span>{title}</span>
      </a>
    );
  };
  return (
    <div className={hasRoom ? "session-tabs" : "session-tabs own-row"}>
      <nav aria-label="Panes" className={panes.length > 2 ? "crowded" : undefined}>
        {!hasRoom && tab()}
        {panes.map(tab)}
      </nav>
      {hasRoom && pane && (
        <Button
          kind="ghost"
          icon={showsConversation ? Maximize2 : Minimize2}
          label={widthTitle}
          onClick={toggleWidth}
        />
      )}
      {hasRoom && <Button kind="ghost" icon={PanelRight} label={toggleTitle} onClick={toggle} />}
    </div>
  );
}
