// The page of one session: its header and tabs.
import { useLayoutEffect } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { api } from "../api/client";
import type { Session } from "../api/types";
import { age, cost, repositoryName } from "../format";
import { useCurrentUser, useGet } from "../hooks";
import { Copy } from "../ui/copy";
import { ActionButton } from "../ui/form";
import { Badge, ErrorMessage, Loaded, Page } from "../ui/layout";
import { ChangesTab } from "./changes";
import { Conversation } from "./conversation";
import { Network } from "./network";
import { useLog } from "./stream";

export interface SessionProps {
  session: Session;
  /** The path parameters of the session's API routes. */
  path: { id: string };
  isMine: boolean;
}

const TABS = [
  ["", "Conversation"],
  ["changes", "Changes"],
  ["network", "Network"],
];

export function SessionPage({ id, tab }: { id: string; tab: string }) {
  const path = { id };
  const record = useGet("/v1/sessions/{id}", { path });
  const log = useLog(id, record.reload);
  const [, navigate] = useLocation();
  const me = useCurrentUser();
  useLayoutEffect(() => void (tab && scrollTo(0, 0)), [tab]);
  const post = (action: "archive" | "unarchive") => () =>
    api.post(`/v1/sessions/{id}/${action}`, { path }).then(record.reload);
  const setShared = async (isShared: boolean) => {
    if (isShared) await api.put("/v1/sessions/{id}/shared", { path });
    else await api.delete("/v1/sessions/{id}/shared", { path });
    record.reload();
  };
  const fork = async () => {
    const { session_id } = await api.post("/v1/sessions/{id}/fork", { path, body: {} });
    navigate(`/sessions/${session_id}`);
  };
  const actions = ({ state, shared }: Session) => (
    <>
      <ActionButton run={fork}>Fork</ActionButton>
      <ActionButton run={() => setShared(!shared)}>
        {shared ? "Make private" : "Share"}
      </ActionButton>
      {state === "archived" ? (
        <ActionButton run={post("unarchive")}>Unarchive</ActionButton>
      ) : (
        <ActionButton run={post("archive")}>Archive</ActionButton>
      )}
    </>
  );
  return (
    <Loaded from={record}>
      {(session) => {
        const props = { session, path, isMine: session.owner_id === me.user_id };
        const hasFiles = session.repositories.length > 0 || !!session.upload;
        return (
          <Page title={session.title || id} actions={props.isMine && actions(session)}>
            <div class="row facts">
              <span role="status">
                <Badge status={session.state} />
              </span>
              {session.shared && (
                <Badge status="shared">
                  {props.isMine ? "shared with the team" : `shared by ${session.owner}`}
                </Badge>
              )}
              {session.repositories.map((url) => (
                <span key={url}>{repositoryName(url)}</span>
              ))}
              {hasFiles && <code>{session.branch}</code>}
              <span>{session.environment}</span>
              {session.usage.cost_usd > 0 && <span>{cost(session.usage.cost_usd)}</span>}
              <span>{age(session.created_at)}</span>
            </div>
            {props.isMine && hasFiles && (
              <details class="quiet">
                <summary>Continue in your local checkout</summary>
                <Copy
                  text={`berth --teleport ${session.session_id}`}
                  label="the teleport command"
                />
              </details>
            )}
            <nav class="tabs" aria-label="Session">
              {TABS.filter(([key]) => hasFiles || key !== "changes").map(([key, name]) => (
                <Link
                  key={key}
                  href={`/sessions/${session.session_id}${key && `/${key}`}`}
                  aria-current={key === tab ? "page" : undefined}
                >
                  {name}
                </Link>
              ))}
            </nav>
            {tab === "changes" ? (
              <ChangesTab {...props} events={log.events ?? []} onChange={record.reload} />
            ) : tab === "network" ? (
              <Network {...props} />
            ) : (
              <Conversation {...props} log={log} />
            )}
            {tab !== "" && <ErrorMessage error={log.error} />}
          </Page>
        );
      }}
    </Loaded>
  );
}
