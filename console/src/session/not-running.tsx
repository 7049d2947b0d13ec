// What a pane that needs the sandbox shows while there is none.
import { Archive, CircleAlert, Moon } from "lucide-react";
import { api } from "../api/client";
import type { Session } from "../api/types";
import { ActionButton } from "../ui/button";
import { Empty, Spinner } from "../ui/layout";
import type { SessionProps } from "./props";

export const isRunning = ({ state }: Session) => ["running", "needs_input", "idle"].includes(state);

/** `suspended` says what resuming would bring. */
export function NotRunning({ session, isMine, suspended }: SessionProps & { suspended: string }) {
  // Any request for a file wakes the session.
  const resume = () => api.get("/v1/sessions/{id}/fs/list", { path: { id: session.session_id } });
  switch (session.state) {
    case "suspended":
      return (
        <Empty
          icon={Moon}
          title="The session is suspended"
          action={isMine && <ActionButton run={resume}>Resume</ActionButton>}
        >
          {suspended}
        </Empty>
      );
    case "archived":
      return <Empty icon={Archive} title="The session is archived" />;
    case "failed":
      return <Empty icon={CircleAlert} title="The session has failed" />;
    default:
      return (
        <p className="loading" role="status">
          <Spinner /> Waiting for the session to start
        </p>
      );
  }
}
