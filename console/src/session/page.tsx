import { useLayoutEffect } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { call, useLoad, useMe } from "../api";
import { age, cost, repository } from "../format";
import type { Session } from "../types";
import { Action, Badge, Copy, Loaded, Page, Problem } from "../ui";
import { Changes } from "./changes";
import { Conversation } from "./conversation";
import { Network } from "./network";
import { useLog } from "./stream";

export interface SessionProps {
  session: Session;
  /** Its route. */
  path: string;
  isMine: boolean;
}

const TABS = [
  ["", "Conversation"],
  ["changes", "Changes"],
  ["network", "Network"],
];

export function SessionPage({ id, tab }: { id: string; tab: string }) {
  const path = `/sessions/${id}`;
  const record = useLoad<Session>(path);
  const log = useLog(id, record.reload);
  const [, navigate] = useLocation();
  const me = useMe();
  useLayoutEffect(() => void (tab && scrollTo(0, 0)), [tab]);
  const act = (method: string, route: string) => () => call(method, `${path}/${route}`).then(record.reload);
  const fork = async () => navigate(`/sessions/${(await call<Session>("POST", `${path}/fork`, {})).session_id}`);
  const actions = ({ state, shared }: Session) => (
    <>
      <Action run={fork}>Fork</Action>
      <Action run={act(shared ? "DELETE" : "PUT", "shared")}>{shared ? "Make private" : "Share"}</Action>
      {state === "archived" ? (
        <Action run={act("POST", "unarchive")}>Unarchive</Action>
      ) : (
        <Action run={act("POST", "archive")}>Archive</Action>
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
                <Badge is={session.state} />
              </span>
              {session.shared && (
                <Badge is="shared">{props.isMine ? "shared with the team" : `shared by ${session.owner}`}</Badge>
              )}
              {session.repositories.map((url) => (
                <span key={url}>{repository(url)}</span>
              ))}
              {hasFiles && <code>{session.branch}</code>}
              <span>{session.environment}</span>
              {session.usage.cost_usd > 0 && <span>{cost(session.usage.cost_usd)}</span>}
              <span>{age(session.created_at)}</span>
            </div>
            {props.isMine && hasFiles && (
              <details class="quiet">
                <summary>Go on in your own checkout</summary>
                <Copy text={`berth --teleport ${session.session_id}`} label="the teleport command" />
              </details>
            )}
            <nav class="tabs" aria-label="Session">
              {TABS.filter(([key]) => hasFiles || key !== "changes").map(([key, name]) => (
                <Link key={key} href={key ? `${path}/${key}` : path} aria-current={key === tab ? "page" : undefined}>
                  {name}
                </Link>
              ))}
            </nav>
            {tab === "changes" ? (
              <Changes {...props} events={log.events ?? []} changed={record.reload} />
            ) : tab === "network" ? (
              <Network {...props} />
            ) : (
              <Conversation {...props} log={log} />
            )}
            {tab !== "" && <Problem error={log.trouble} />}
          </Page>
        );
      }}
    </Loaded>
  );
}
