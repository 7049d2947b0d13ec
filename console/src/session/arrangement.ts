// Which of the conversation and the panes are in view.
import { useLocation } from "wouter";
import { useHasRoomForPane } from "../shell/layout";
import { useStored } from "../storage";
import { type Pane, PANES } from "./panes";
import type { SessionProps } from "./props";

export type Arrangement = ReturnType<typeof useArrangement>;

/**
 * The path names the pane. Without one, a wide screen shows the changes, unless the user last
 * closed the pane.
 */
export function useArrangement(props: SessionProps, named: string | undefined) {
  const [, navigate] = useLocation();
  const hasRoom = useHasRoomForPane();
  const [isClosed, setClosed] = useStored("pane closed", false);
  const [isExpanded, setExpanded] = useStored("pane expanded", false);
  const panes = PANES.filter((pane) => pane.isOffered?.(props) ?? true);
  const chosen = panes.find((pane) => pane.name === named);
  const usual = hasRoom && !isClosed ? panes.find((pane) => pane.name === "changes") : undefined;
  const pane = chosen ?? usual;
  const hrefOf = (pane?: Pane) =>
    `/sessions/${props.session.session_id}${pane ? `/${pane.name}` : ""}`;
  const show = (next?: Pane) => {
    if (hasRoom) setClosed(!next);
    if (next !== chosen) navigate(hrefOf(next));
  };
  const showsConversation = !chosen || (hasRoom && !isExpanded);
  return {
    panes,
    pane,
    hasRoom,
    showsConversation,
    hrefOf,
    /** Shows a pane, or with none the conversation alone. */
    show,
    toggle: () => show(pane ? undefined : panes[0]),
    toggleWidth: () => {
      setExpanded(showsConversation);
      show(pane ?? panes[0]);
    },
  };
}
