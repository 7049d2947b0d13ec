// The list of routines.
import { CalendarClock, Plus } from "lucide-react";
import { Fragment } from "react";
import { Link, useLocation } from "wouter";
import { useGet } from "../api/queries";
import type { Routine } from "../api/types";
import { dateTime } from "../format";
import { useCommands } from "../ui/commands";
import { Badge, Empty, Loaded, Page } from "../ui/layout";
import { type Column, Table } from "../ui/table";
import { describeCron } from "./cron";
import { EVENTS } from "./github";
import { knownZone } from "./zones";

export function triggersOf({ cron, at, github, has_token }: Routine) {
  const triggers = [
    ...cron.map((it) => (describeCron(it) === it ? <code>{it}</code> : describeCron(it))),
    at.length > 0 && "Set times",
    ...new Set(github.map(({ event }) => EVENTS[event].title)),
    has_token && "API",
  ];
  const parts = triggers.filter(Boolean).map((trigger, index) => (
    <Fragment key={index}>
      {index > 0 && " · "}
      {trigger}
    </Fragment>
  ));
  return <span>{parts.length > 0 ? parts : "By hand"}</span>;
}

function nextRun({ paused, warnings, next, timezone }: Routine) {
  if (paused) return <Badge status="paused">Paused</Badge>;
  if (warnings?.length) return <Badge tone="bad">Cannot run</Badge>;
  if (!next[0]) return <span className="muted">None</span>;
  return <time dateTime={next[0]}>{dateTime(next[0], knownZone(timezone))}</time>;
}

const COLUMNS: Column<Routine>[] = [
  {
    title: "Name",
    cell: ({ id, name }) => (
      <Link className="record-link" href={`/routines/${id}`}>
        {name}
      </Link>
    ),
  },
  { title: "Triggers", cell: triggersOf },
  { title: "Environment", cell: ({ environment }) => environment },
  { title: "Next run", cell: nextRun },
];

export function RoutineList() {
  const routines = useGet("/v1/routines", { refreshSecs: 5 });
  const [, navigate] = useLocation();
  useCommands([{ title: "New routine", group: "Routines", run: () => navigate("/routines/new") }]);
  const empty = (
    <Empty icon={CalendarClock} title="No routines yet">
      Triage new issues each morning, review each pull request, or update dependencies once a week.
    </Empty>
  );
  return (
    <Page
      title="Routines"
      description="Tasks that run on a schedule, a repository event or an API call."
      actions={
        <Link className="button primary" href="/routines/new">
          <Plus aria-hidden /> New routine
        </Link>
      }
    >
      <Loaded from={routines}>
        {(rows) => <Table columns={COLUMNS} rows={rows} rowKey={({ id }) => id} empty={empty} />}
      </Loaded>
    </Page>
  );
}
