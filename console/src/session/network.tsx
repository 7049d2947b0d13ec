import { useRef, useState } from "preact/hooks";
import { get, useLoad } from "../api";
import { amend } from "../pages/environments";
import type { Decision, Environment } from "../types";
import { Action, Badge, Card, Loaded, Table } from "../ui";
import type { SessionProps } from "./page";

const PAGE = 5000;

const destination = ({ host, port }: Decision): string => ([80, 443].includes(port) ? host : `${host}:${port}`);

function Refused({ session, decisions }: { session: SessionProps["session"]; decisions: Decision[] }) {
  const environment = useLoad<Environment>(`/environments/${session.environment_id}`);
  const hosts = [...new Set(decisions.filter(({ rule }) => rule === "default deny").map(destination))].slice(0, 50);
  // Below custom, the hosts that it listed before do not count, and must not begin to.
  const allow = (host: string) => () =>
    amend(session.environment_id, (old) =>
      old.network === "none"
        ? { network: "custom", allow: [host], include_trusted: false }
        : { allow: [...old.allow, host] },
    ).then(environment.reload);
  const isAllowed = (host: string) => environment.data?.network !== "none" && environment.data?.allow.includes(host);
  const row = (host: string) => [
    <code>{host}</code>,
    isAllowed(host) ? (
      <Badge is="allowed">allowed now</Badge>
    ) : (
      <Action label={`Allow ${host}`} run={allow(host)}>
        Allow
      </Action>
    ),
  ];
  if (hosts.length === 0) return null;
  return (
    <Card title="Refused hosts">
      <p class="muted">Allowing one opens it to every session in {session.environment}, within seconds.</p>
      <Table head={["Host", ""]} rows={hosts.map(row)} empty="" />
    </Card>
  );
}

export function Network({ session, path, isMine }: SessionProps) {
  const known = useRef<Decision[]>([]);
  const [shown, setShown] = useState(100);
  const decisions = useLoad(`${path}/egress`, 3, async () => {
    let page,
      all = known.current;
    do all = all.concat((page = await get<Decision[]>(`${path}/egress?offset=${all.length}`)));
    while (page.length === PAGE);
    return (known.current = all);
  });
  const row = (it: Decision) => [
    new Date(it.time).toLocaleTimeString(),
    <code>{destination(it)}</code>,
    <Badge is={it.decision} />,
    <span title={it.message ?? ""}>{it.rule}</span>,
  ];
  return (
    <Loaded from={decisions}>
      {(all) => (
        <>
          {isMine && <Refused session={session} decisions={all} />}
          <Card title={`Every decision (${all.length})`}>
            <Table
              head={["Time", "Host", "Decision", "Rule"]}
              rows={all.slice(-shown).reverse().map(row)}
              empty="The session has made no connection yet."
            />
            {all.length > shown && <button onClick={() => setShown(shown * 4)}>Show more</button>}
          </Card>
        </>
      )}
    </Loaded>
  );
}
