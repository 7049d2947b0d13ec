// The network pane: what the proxy allowed and refused, by host or request by request.
import { useQuery } from "@tanstack/react-query";
import { useVirtualizer } from "@tanstack/react-virtual";
import { Ban, Check, Globe } from "lucide-react";
import { type ReactNode, useMemo, useRef, useState } from "react";
import { Link } from "wouter";
import { api, ApiError } from "../../api/client";
import { queryClient } from "../../api/queries";
import { dateTime } from "../../format";
import { ActionButton, Button } from "../../ui/button";
import { ErrorMessage, ErrorText } from "../../ui/error";
import { Badge, Empty, Loaded } from "../../ui/layout";
import type { SessionProps } from "../props";
import { type Remedy, useAllowing } from "./allowing";
import { type Decision, destination, type HostSummary, reasonOf, summarize } from "./hosts";
import "./network.css";

/** How many decisions the server returns at a time. */
const PAGE_SIZE = 5000;
const REFRESH_MS = 2000;

/** Decisions are only ever added, so only the new ones are fetched. */
function useDecisions({ session_id: id, state }: SessionProps["session"]) {
  const hasSandbox = ["starting", "running", "needs_input", "idle"].includes(state);
  return useQuery({
    queryKey: ["decisions", id, hasSandbox],
    queryFn: async ({ signal }) => {
      const copies = queryClient.getQueriesData<Decision[]>({ queryKey: ["decisions", id] });
      let all = copies.reduce<Decision[]>(
        (most, [, one]) => (one && one.length > most.length ? one : most),
        [],
      );
      for (;;) {
        const page = await api.get("/v1/sessions/{id}/egress", {
          path: { id },
          query: { offset: all.length },
          signal,
        });
        if (page.length > 0) all = all.concat(page);
        if (page.length < PAGE_SIZE) return all;
      }
    },
    placeholderData: (previous) => previous,
    structuralSharing: false,
    refetchInterval: hasSandbox && REFRESH_MS,
  });
}

const count = (number: number) => number.toLocaleString("en");

const Outcome = ({ isRefused }: { isRefused: boolean }) =>
  isRefused ? (
    <Ban className="state-icon bad" role="img" aria-label="Refused" />
  ) : (
    <Check className="state-icon" role="img" aria-label="Allowed" />
  );

/** The proxy's own message says more than its rule, unless the host is simply not allowed. */
function Reason({ decision }: { decision: Decision }) {
  const { message, rule } = decision;
  const isPlain = !message || ["default deny", "denied host"].includes(rule);
  return isPlain ? reasonOf(decision) : <ErrorText error={new ApiError(message, "unknown")} />;
}

function HostRow({
  host,
  remedy,
  onOpen,
}: {
  host: HostSummary;
  remedy?: Remedy;
  onOpen: () => void;
}) {
  const counts = [
    host.refused && `${count(host.refused)} refused`,
    host.allowed && `${count(host.allowed)} allowed`,
  ];
  return (
    <>
      <Outcome isRefused={host.refused > 0} />
      <div>
        <button className="network-host" title="Show its requests" onClick={onOpen}>
          {host.name}
        </button>
        <small>
          {counts.filter(Boolean).join(", ")}
          {remedy?.kind !== "allowed" && (
            <>
              {" · "}
              <Reason decision={host.latest} />
            </>
          )}
          {remedy?.kind === "impossible" && `. ${remedy.why}`}
        </small>
      </div>
      {remedy?.kind === "allowed" && <Badge status="allowed">allowed now</Badge>}
      {remedy?.kind === "allow" && (
        <ActionButton
          small
          label={`Allow ${host.name}`}
          run={remedy.run}
          confirmation={remedy.confirmation}
        >
          Allow
        </ActionButton>
      )}
    </>
  );
}

const RequestRow = ({ decision }: { decision: Decision }) => (
  <>
    <Outcome isRefused={decision.decision === "denied"} />
    <div>
      <span className="network-host">{destination(decision)}</span>
      <small>
        <Reason decision={decision} />
      </small>
    </div>
    <time dateTime={decision.time} title={dateTime(decision.time)}>
      {new Date(decision.time).toLocaleTimeString()}
    </time>
  </>
);

function Rows<T>(props: {
  label: string;
  rows: T[];
  keyOf: (row: T, index: number) => string | number;
  children: (row: T) => ReactNode;
}) {
  const { label, rows, keyOf, children } = props;
  const scroller = useRef<HTMLDivElement>(null);
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => 56,
    overscan: 8,
  });
  return (
    <div className="network-rows" ref={scroller} tabIndex={0} role="group" aria-label={label}>
      <ul className="virtual-rows" style={{ height: virtualizer.getTotalSize() }}>
        {virtualizer.getVirtualItems().map(({ index, start }) => (
          <li
            key={keyOf(rows[index]!, index)}
            data-index={index}
            ref={virtualizer.measureElement}
            style={{ top: start }}
          >
            {children(rows[index]!)}
          </li>
        ))}
      </ul>
      {rows.length === 0 && <Empty>Nothing matches.</Empty>}
    </div>
  );
}

function Decisions({ decisions, ...props }: SessionProps & { decisions: Decision[] }) {
  const [view, setView] = useState<"Hosts" | "Requests" | "Refused">("Hosts");
  const [filter, setFilter] = useState("");
  const wanted = filter.trim().toLowerCase();
  const hosts = useMemo(() => summarize(decisions), [decisions]);
  const { environment, remedyFor, error } = useAllowing(props, hosts);
  const requests = useMemo(() => {
    const isShown = (one: Decision) =>
      (view === "Requests" || one.decision === "denied") && destination(one).includes(wanted);
    return view === "Hosts" ? [] : decisions.filter(isShown).reverse();
  }, [decisions, view, wanted]);
  const totals = {
    Hosts: hosts.length,
    Requests: decisions.length,
    Refused: hosts.reduce((sum, host) => sum + host.refused, 0),
  };
  const showRequests = (host: HostSummary) => () => {
    setFilter(host.name);
    setView("Requests");
  };
  return (
    <>
      {decisions.length === 0 ? (
        <Empty icon={Globe} title="No connections yet">
          Each host that the session reaches, or is refused, will be listed here.
        </Empty>
      ) : (
        <>
          <div className="network-bar">
            {(["Hosts", "Requests", "Refused"] as const).map((name) => (
              <Button
                key={name}
                kind="ghost"
                small
                aria-pressed={name === view}
                onClick={() => setView(name)}
              >
                {name} <span>{count(totals[name])}</span>
              </Button>
            ))}
            <input
              type="search"
              aria-label="Filter by host"
              placeholder="Filter by host"
              value={filter}
              onChange={(event) => setFilter(event.target.value)}
            />
          </div>
          <ErrorMessage error={error} />
          {view === "Hosts" ? (
            <Rows
              key={view}
              label={view}
              rows={hosts.filter(({ name }) => name.includes(wanted))}
              keyOf={(host) => host.name}
            >
              {(host) => (
                <HostRow host={host} remedy={remedyFor(host)} onOpen={showRequests(host)} />
              )}
            </Rows>
          ) : (
            <Rows key={view} label={view} rows={requests} keyOf={(_, index) => index}>
              {(decision) => <RequestRow decision={decision} />}
            </Rows>
          )}
        </>
      )}
      {environment && (
        <footer>
          The network level of{" "}
          <Link href={`/environments/${environment.id}#network`}>{environment.name}</Link> is{" "}
          {(environment.effective ?? environment).network}. Its changes apply to all its sessions
          within seconds.
        </footer>
      )}
    </>
  );
}

export default function Network(props: SessionProps) {
  return (
    <div className="network">
      <Loaded from={useDecisions(props.session)}>
        {(decisions) => <Decisions {...props} decisions={decisions} />}
      </Loaded>
    </div>
  );
}
