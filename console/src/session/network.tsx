// A session's Network tab: the proxy's decisions, with a button to allow each denied host.
import { useRef, useState } from "preact/hooks";
import { api } from "../api/client";
import type { Changes, Environment, Schemas, Session } from "../api/types";
import { useGet, useLoad } from "../hooks";
import { ActionButton } from "../ui/form";
import { Badge, Card, Loaded, Table } from "../ui/layout";
import type { SessionProps } from "./page";

type Decision = Schemas["EgressRecord"];

/** How many decisions the server returns at a time. */
const PAGE_SIZE = 5000;

/** The `rule` of a decision on a host that no rule allows. */
const UNLISTED = "default deny";

const destination = ({ host, port }: Decision): string =>
  [80, 443].includes(port) ? host : `${host}:${port}`;

function DeniedHosts({ session, decisions }: { session: Session; decisions: Decision[] }) {
  const path = { environment: session.environment_id };
  const environment = useGet("/v1/environments/{environment}", { path });
  const hosts = [
    ...new Set(decisions.filter(({ rule }) => rule === UNLISTED).map(destination)),
  ].slice(0, 50);
  const isClosed = environment.data?.network === "none";
  // At the level `none`, allowing a host means changing the level. That also allows the hosts
  // that are already on the list.
  const toCustom = { network: "custom", include_trusted: false } satisfies Changes<Environment>;
  const listed = isClosed ? environment.data!.allow : [];
  const question =
    listed.length > 0
      ? `Change the network level from none to custom? This also allows: ${listed.join(", ")}`
      : undefined;
  const allow = (host: string) => () =>
    api
      .patch("/v1/environments/{environment}", {
        path,
        body: {
          add: { allow: [host] },
          ...(isClosed && { ...toCustom, expected: { network: "none" } }),
        },
      })
      .finally(environment.reload);
  const isAllowed = (host: string) =>
    environment.data?.network !== "none" && environment.data?.allow.includes(host);
  const row = (host: string) => [
    <code>{host}</code>,
    isAllowed(host) ? (
      <Badge status="allowed">allowed now</Badge>
    ) : (
      <ActionButton label={`Allow ${host}`} confirmation={question} run={allow(host)}>
        Allow
      </ActionButton>
    ),
  ];
  if (hosts.length === 0) return null;
  return (
    <Card title="Denied hosts">
      <p class="muted">
        Allowing a host applies to every session in {session.environment}, within seconds.
      </p>
      <Loaded from={environment}>
        {() => <Table head={["Host", ""]} rows={hosts.map(row)} empty="" />}
      </Loaded>
    </Card>
  );
}

export function Network({ session, path, isMine }: SessionProps) {
  const known = useRef<Decision[]>([]);
  const [shown, setShown] = useState(100);
  const loadNew = async () => {
    let all = known.current;
    let page;
    do {
      page = await api.get("/v1/sessions/{id}/egress", { path, query: { offset: all.length } });
      all = all.concat(page);
    } while (page.length === PAGE_SIZE);
    known.current = all;
    return all;
  };
  const decisions = useLoad(path.id, loadNew, 3);
  const row = (record: Decision) => [
    new Date(record.time).toLocaleTimeString(),
    <code>{destination(record)}</code>,
    <Badge status={record.decision} />,
    <span title={record.message ?? ""}>{record.rule}</span>,
  ];
  return (
    <Loaded from={decisions}>
      {(all) => (
        <>
          {isMine && <DeniedHosts session={session} decisions={all} />}
          <Card title={`All decisions (${all.length})`}>
            <Table
              head={["Time", "Host", "Decision", "Rule"]}
              rows={all.slice(-shown).reverse().map(row)}
              empty="The session has not made any connections yet."
            />
            {all.length > shown && <button onClick={() => setShown(shown * 4)}>Show more</button>}
          </Card>
        </>
      )}
    </Loaded>
  );
}
