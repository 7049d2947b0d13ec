// The panes that can be shown beside a conversation. Each is loaded on demand, fills its box, and
// scrolls by itself.
import {
  AppWindow,
  FileDiff,
  FolderTree,
  Globe,
  type LucideIcon,
  SquareTerminal,
} from "lucide-react";
import { type ComponentType, lazy } from "react";
import type { Session } from "../api/types";
import type { SessionProps } from "./props";

export interface Pane {
  /** The last part of its path. */
  name: string;
  title: string;
  icon: LucideIcon;
  /** The keys that show it. */
  keys: string;
  Content: ComponentType<SessionProps>;
  /** Whether it is of any use to this user in this session. The default is true. */
  isOffered?: (props: SessionProps) => boolean;
}

export const hasCheckout = (session: Session) =>
  session.repositories.length > 0 || !!session.upload;

export const PANES: Pane[] = [
  {
    name: "changes",
    title: "Changes",
    icon: FileDiff,
    keys: "g>d",
    Content: lazy(() => import("./changes/pane")),
    isOffered: ({ session }) => hasCheckout(session),
  },
  {
    name: "files",
    title: "Files",
    icon: FolderTree,
    keys: "g>f",
    Content: lazy(() => import("./files/pane")),
    isOffered: ({ isMine }) => isMine,
  },
  {
    name: "preview",
    title: "Preview",
    icon: AppWindow,
    keys: "g>w",
    Content: lazy(() => import("./preview/pane")),
  },
  {
    name: "terminal",
    title: "Terminal",
    icon: SquareTerminal,
    keys: "g>x",
    Content: lazy(() => import("./terminal/pane")),
    isOffered: ({ isMine }) => isMine,
  },
  {
    name: "network",
    title: "Network",
    icon: Globe,
    keys: "g>n",
    Content: lazy(() => import("./network/pane")),
  },
];
