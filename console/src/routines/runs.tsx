// A routine's runs, a page at a time. The page is in the URL, so Back returns to it.
import { History } from "lucide-react";
import { Link, useSearchParams } from "wouter";
import { ApiError } from "../api/client";
import { useGet } from "../api/queries";
import type { Routine, Schemas } from "../api/types";
import { cost, duration } from "../format";
import { Button } from "../ui/button";
import { ErrorText } from "../ui/error";
import { Badge, Empty, ExternalLink, Loaded } from "../ui/layout";
import { type Column, Table } from "../ui/table";
import { Age } from "../ui/time";

type Run = Schemas["Run"];

const PAGE = 20;

const SOURCES: Partial<Record<Run["trigger"], string>> = {
  schedule: "Schedule",
  manual: "By hand",
  api: "API",
  github: "Repository",
};

function Outcome({ run, environment }: { run: Run; environment: string }) {
  const { status, fault, reason, code, pull_request, refused_hosts, denied_tools } = run;
  return (
    <div className="routine-outcome">
      <span className="row">
        <Badge status={status}>{fault ? `${status}: ${fault}` : status}</Badge>
        {pull_request && <ExternalLink href={pull_request}>Pull request</ExternalLink>}
      </span>
      {reason && (
        <small className="routine-reason" tabIndex={reason.length > 200 ? 0 : undefined}>
          <ErrorText error={new ApiError(reason, code ?? "unknown")} />
        </small>
      )}
      {refused_hosts.length > 0 && (
        <small>
          <Link href={`/environments/${environment}#network`}>Refused hosts</Link>:{" "}
          {refused_hosts.join(", ")}
        </small>
      )}
      {denied_tools.length > 0 && <small>Denied tools: {denied_tools.join(", ")}</small>}
    </div>
  );
}

export function Runs({ routine }: { routine: Routine }) {
  const [search, setSearch] = useSearchParams();
  // The last run of each earlier page.
  const cursors = search.getAll("before");
  const turnTo = (ids: string[]) => setSearch(ids.map((id): [string, string] => ["before", id]));
  const runs = useGet("/v1/routines/{routine}/runs", {
    path: { routine: routine.id },
    query: { limit: PAGE + 1, before: cursors.at(-1) },
    refreshSecs: 3,
    keepPrevious: true,
  });
  const columns: Column<Run>[] = [
    {
      title: "Started",
      cell: ({ session_id, created_at }) =>
        session_id ? (
          <Link className="record-link" href={`/sessions/${session_id}`}>
            <Age time={created_at} />
          </Link>
        ) : (
          <Age time={created_at} />
        ),
    },
    {
      title: "Trigger",
      cell: ({ event, trigger, late }) => `${event ?? SOURCES[trigger]}${late ? " (late)" : ""}`,
    },
    { title: "Result", cell: (run) => <Outcome run={run} environment={routine.environment_id} /> },
    {
      title: "Took",
      numeric: true,
      cell: ({ session_id, created_at, finished_at }) =>
        session_id && finished_at && duration(Date.parse(finished_at) - Date.parse(created_at)),
    },
    { title: "Cost", numeric: true, cell: ({ cost_usd }) => cost(cost_usd) },
  ];
  const empty = (
    <Empty icon={History} title={cursors.length > 0 ? "No older runs" : "No runs yet"}>
      {cursors.length === 0 && "Choose Run now to try the routine."}
    </Empty>
  );
  return (
    <Loaded from={runs}>
      {(all) => (
        <div className="routine-runs stack">
          <Table
            columns={columns}
            rows={all.slice(0, PAGE)}
            rowKey={(run) => run.run_id}
            empty={empty}
          />
          {(cursors.length > 0 || all.length > PAGE) && (
            <nav className="row end" aria-label="Pages of runs">
              <small>Page {cursors.length + 1}</small>
              <Button disabled={cursors.length === 0} onClick={() => turnTo(cursors.slice(0, -1))}>
                Newer
              </Button>
              <Button
                disabled={all.length <= PAGE}
                onClick={() =>
                  runs.isPlaceholderData || turnTo([...cursors, all[PAGE - 1]!.run_id])
                }
              >
                Older
              </Button>
            </nav>
          )}
        </div>
      )}
    </Loaded>
  );
}
