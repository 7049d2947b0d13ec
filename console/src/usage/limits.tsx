// A user's limits, beside what they have used today.
import { useGet } from "../api/queries";
import type { User } from "../api/types";
import { cost } from "../format";
import { Facts } from "../ui/rows";
import { useCurrentUser } from "../user";
import { groupRows, startOf, today } from "./figures";
import "./usage.css";

/** Such as "$20.00 a day, 3 sessions at once". It is empty if there is no limit. */
export const describeLimits = ({ max_daily_cost_usd: usd, max_sessions }: User["limits"]) =>
  [
    usd && `${cost(usd)} a day`,
    max_sessions && `${max_sessions} session${max_sessions === 1 ? "" : "s"} at once`,
  ]
    .filter(Boolean)
    .join(", ");

/** Returns a function that gives a user's cost since midnight UTC, once that is known. */
export function useCostToday() {
  const query = { since: startOf(today()).toISOString() };
  const rows = useGet("/v1/usage", { query, refreshSecs: 60 }).data?.rows;
  const users = rows && groupRows(rows, "user");
  return (id: string) => users && (users.find((user) => user.id === id)?.cost ?? 0);
}

export function Spent({ used, limit }: { used?: number; limit?: number | null }) {
  if (used === undefined) return "…";
  if (!limit) return `${cost(used)}, with no limit`;
  return (
    <span className="usage-spent">
      {cost(used)} of {cost(limit)}
      <span className={used >= limit ? "usage-bar full" : "usage-bar"} aria-hidden>
        <span style={{ width: `${Math.min(100, (used / limit) * 100)}%` }} />
      </span>
    </span>
  );
}

export function OwnLimits() {
  const { user_id, limits } = useCurrentUser();
  const used = useCostToday()(user_id);
  return (
    <Facts
      facts={{
        "Cost since midnight UTC": <Spent used={used} limit={limits.max_daily_cost_usd} />,
        "Sessions at once": limits.max_sessions ?? "No limit",
      }}
    />
  );
}
