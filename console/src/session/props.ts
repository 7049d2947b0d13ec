import type { Session } from "../api/types";
import type { Log } from "./log";

/** What the conversation and each pane of the workbench are given. */
export interface SessionProps {
  session: Session;
  /** Whether the user owns the session. Others can only read it. */
  isMine: boolean;
  log: Log;
}
