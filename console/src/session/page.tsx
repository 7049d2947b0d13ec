import { lazy } from "react";
import { useGet } from "../api/queries";
import { Loaded, OnDemand } from "../ui/layout";
import { useCurrentUser } from "../user";
import { Conversation } from "./conversation/conversation";
import { useLog } from "./log";

const Changes = lazy(() => import("./changes/pane"));

export function SessionPage({ id, pane }: { id: string; pane?: string }) {
  const record = useGet("/v1/sessions/{id}", { path: { id } });
  const log = useLog(id, record.refetch);
  const me = useCurrentUser();
  return (
    <Loaded from={record}>
      {(session) => {
        const props = { session, log, isMine: session.owner_id === me.user_id };
        return <OnDemand>{pane ? <Changes {...props} /> : <Conversation {...props} />}</OnDemand>;
      }}
    </Loaded>
  );
}
