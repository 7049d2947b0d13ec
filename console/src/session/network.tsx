import { useRef, useState } from "preact/hooks";
import { call, get, useLoad } from "../api";
import type { Decision, Environment } from "../types";
import { Action, Badge, Card, Loaded, Table } from "../ui";
import type { SessionProps } from "./page";

const PAGE = 5000;

const destination = ({ host, port }: Decision): string => ([80, 443].includes(port) ? host : `${host}:${port}`);

function Refused({ session, decisions }: { session: SessionProps["session"]; decisions: Decision[] }) {
  const environment = useLoad<Environment>(`/environments/${session.environment_id}`);
  const hosts = [...new Set(decisions.filter(({ rule }) => rule === "default deny").map(destination))].slice(0, 50);
  const isClosed = environment.data?.network === "none";
  // At the level none, a host can be allowed only by changing the level, which opens those that are listed already.
  const opening = { network: "custom", include_trusted: false, expected: { network: "none" } };
  const listed = isClosed ? environment.data!.allow : [];
  const ask =
    listed.length > 0
      ? `This changes the network from none to custom, which also opens: ${listed.join(", ")}`
      : undefined;
  const allow = (host: string) => () =>
    call("PATCH", `/environments/${session.environment_id}`, {
      add: { allow: [host] },
      ...(isClosed && opening),
    }).finally(environment.reload);
  const isAllowed = (host: string) => environment.data?.network !== "none" && environment.data?.allow.includes(host);
  const row = (host: string) => [
    <code>{host}</code>,
    isAllowed(host) ? (
      <Badge is="allowed">allowed now</Badge>
    ) : (
      <Action label={`Allow ${host}`} ask={ask} run={allow(host)}>
        Allow
      </Action>
    ),
  ];
  if (hosts.length === 0) return null;
  return (
    <Card title="Refused hosts">
      <p class="muted">Allowing one opens it to every session in {session.environment}, within seconds.</p>
      <Loaded from={environment}>{() => <Table head={["Host", ""]} rows={hosts.map(row)} empty="" />}</Loaded>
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
