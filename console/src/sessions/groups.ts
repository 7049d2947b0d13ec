// Turns the overview into the sidebar's rows, and finds what is new in it.
import type { Schemas } from "../api/types";

export type Overview = Schemas["Overview"];
export type Summary = Schemas["SessionSummary"];
export type Attention = Schemas["Attention"];

export const GROUP_TITLES: Record<Attention, string> = {
  needs_input: "Needs input",
  failed: "Failed",
  finished: "Finished",
  working: "Working",
  none: "Earlier",
};

/** A long group shows this many at first, so that the groups below it stay in reach. */
export const FIRST_SHOWN = 6;

export interface Placed {
  attention: Attention;
  session: Summary;
}

export type Row = { key: string; attention: Attention } & (
  | { kind: "heading"; total: number }
  | { kind: "session"; session: Summary }
  | { kind: "more"; hidden: number }
);

export const placed = (overview?: Overview): Placed[] =>
  (overview?.groups ?? []).flatMap(({ attention, sessions }) =>
    sessions.map((session) => ({ attention, session })),
  );

interface View {
  /** How many sessions of each group the user has asked to see. */
  shown: Partial<Record<Attention, number>>;
  /** The open session as it was when it was opened. Seeing its result does not move its row. */
  opened?: Placed;
}

export function rowsOf(overview: Overview, { shown, opened }: View): Row[] {
  const isOpen = (session: Summary) => session.session_id === opened?.session.session_id;
  const now = placed(overview);
  const all = now.map((one) =>
    opened?.session.unseen &&
    isOpen(one.session) &&
    one.session.changed_at === opened.session.changed_at
      ? { ...one, attention: opened.attention }
      : one,
  );
  return (Object.keys(GROUP_TITLES) as Attention[]).flatMap((attention): Row[] => {
    const group = overview.groups.find((one) => one.attention === attention);
    const sessions = all
      .flatMap((one) => (one.attention === attention ? [one.session] : []))
      .sort((one, other) => Date.parse(other.changed_at) - Date.parse(one.changed_at));
    if (sessions.length === 0) return [];
    const total = sessions.length + (group ? group.total - group.sessions.length : 0);
    const count = shown[attention] ?? (attention === "none" ? Infinity : FIRST_SHOWN);
    const listed = sessions.filter((session, index) => index < count || isOpen(session));
    const hidden = total - listed.length;
    return [
      { kind: "heading", key: attention, attention, total },
      ...listed.map((session): Row => ({
        kind: "session",
        key: session.session_id,
        attention,
        session,
      })),
      ...(hidden > 0
        ? [{ kind: "more", key: `more ${attention}`, attention, hidden } as const]
        : []),
    ];
  });
}

/** What a session is waiting for the user to see or do, if anything. */
const needOf = ({ attention, session }: Placed) =>
  attention === "needs_input" || (session.unseen && attention !== "working") ? attention : null;

/** How many sessions need an answer, or have a result that the user has not seen. */
export function countWaiting(overview?: Overview): number {
  const counts = (overview?.groups ?? []).map(({ attention, total, sessions }) =>
    attention === "needs_input" || attention === "finished"
      ? total
      : sessions.filter((session) => needOf({ attention, session })).length,
  );
  return counts.reduce((sum, count) => sum + count, 0);
}

/** The sessions that have come to need the user. A routine's run that went well is no news. */
export function newlyWaiting(before: Overview, after: Overview): Placed[] {
  const known = new Map(placed(before).map((one) => [one.session.session_id, one]));
  const timeOf = (one: Placed) => Date.parse(one.session.changed_at);
  const latest = Math.max(0, ...[...known.values()].map(timeOf));
  return placed(after).filter((one) => {
    const [need, was] = [needOf(one), known.get(one.session.session_id)];
    if (!need || (need === "finished" && one.session.routine_id)) return false;
    // An old session can also come into view because its group has shrunk.
    return was ? needOf(was) !== need : timeOf(one) > latest;
  });
}
