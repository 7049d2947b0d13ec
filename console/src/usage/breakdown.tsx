// Usage by user, environment or routine.
import type { ReactNode } from "react";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { cost, duration } from "../format";
import { Card } from "../ui/layout";
import { Table } from "../ui/table";
import { useCurrentUser } from "../user";
import { type Group, type Grouping, groupRows } from "./figures";
import { describeLimits, Spent, useCostToday } from "./limits";

export const TITLES = { user: "User", environment: "Environment", routine: "Routine" };

export const compact = new Intl.NumberFormat("en", { notation: "compact" }).format;

interface Props {
  rows: Schemas["UsageRow"][];
  by: Grouping;
  choice: ReactNode;
}

export function Breakdown({ rows, by, choice }: Props) {
  const isOwner = useCurrentUser().role === "owner";
  const name = ({ id, name, users }: Group) => (
    <span className="usage-name">
      {name}
      {isOwner && by !== "user" && id && (
        <small>{users.length === 1 ? users[0] : `${users.length} users`}</small>
      )}
    </span>
  );
  return (
    <Card title={`By ${by}`} actions={choice}>
      <Table
        rows={groupRows(rows, by)}
        rowKey={({ id }) => id}
        empty={null}
        columns={[
          { title: TITLES[by], cell: name },
          { title: "Sessions", numeric: true, cell: (it) => it.sessions.toLocaleString() },
          { title: "Tokens", numeric: true, cell: (it) => compact(it.tokens) },
          { title: "Sandbox", numeric: true, cell: (it) => duration(it.seconds * 1000) },
          { title: "Cost", numeric: true, cell: (it) => cost(it.cost) },
        ]}
      />
    </Card>
  );
}

/** For owners: each user who has a limit. */
export function TeamLimits() {
  const users = useGet("/v1/users").data ?? [];
  const costToday = useCostToday();
  return (
    <Table
      rows={users.filter(({ limits, disabled }) => !disabled && describeLimits(limits))}
      rowKey={({ user_id }) => user_id}
      empty={<p className="muted">No user has a limit.</p>}
      columns={[
        { title: "User", cell: ({ email }) => <span className="usage-name">{email}</span> },
        {
          title: "Cost today",
          cell: (it) => <Spent used={costToday(it.user_id)} limit={it.limits.max_daily_cost_usd} />,
        },
        { title: "At once", numeric: true, cell: (it) => it.limits.max_sessions ?? "No limit" },
      ]}
    />
  );
}
