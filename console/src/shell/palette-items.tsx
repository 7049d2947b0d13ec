// What the command palette offers for a query.
import { Boxes, CalendarClock, Search } from "lucide-react";
import type { ReactNode } from "react";
import { navigate } from "wouter/use-browser-location";
import { useGet } from "../api/queries";
import type { Session } from "../api/types";
import { repositoryName } from "../format";
import type { Summary } from "../sessions/groups";
import { MarkedTitle, Reason } from "../sessions/matches";
import { overview } from "../sessions/overview";
import { StateIcon } from "../sessions/state-icon";
import { commands } from "../ui/commands";

export interface Item {
  /** Unique among all items. */
  value: string;
  title: ReactNode;
  icon?: ReactNode;
  detail?: ReactNode;
  keys?: string;
  run: () => unknown;
}

export interface ItemGroup {
  value: string;
  items: Item[];
}

const MAX_SESSIONS = 8;
const MAX_RECORDS = 5;

const fold = (text: string) =>
  text
    .normalize("NFKD")
    .toUpperCase()
    .toLowerCase()
    .replace(/[\u0300-\u036f]/g, "");

function sessionItem(session: Session | Summary): Item {
  const matches = "matches" in session ? session.matches : undefined;
  const place = session.repositories.map(repositoryName)[0] ?? session.environment;
  return {
    value: session.session_id,
    title: <MarkedTitle title={session.title} matches={matches} />,
    icon: <StateIcon state={session.state} />,
    detail: <Reason matches={matches}>{place}</Reason>,
    run: () => navigate(`/sessions/${session.session_id}`),
  };
}

export function usePaletteItems(query: string) {
  const search = query.trim();
  const words = fold(search).split(/\s+/);
  const isMatch = (text: string) => words.every((word) => fold(text).includes(word));
  const enabled = search !== "";
  const found = useGet("/v1/sessions", {
    query: { search, archived: true, shared: true, limit: MAX_SESSIONS },
    enabled,
  });
  const environments = useGet("/v1/environments").data ?? [];
  const routines = useGet("/v1/routines").data ?? [];
  const listed = overview.useValue().data?.groups.flatMap((group) => group.sessions) ?? [];
  // The sidebar's sessions need no request. They stay first when the server's results arrive, so
  // that Enter does not hit a row that has just moved.
  const near = listed.filter(({ title }) => isMatch(title)).slice(0, MAX_RECORDS);
  const sessions = new Map(
    [...near, ...(found.data ?? [])].map((session) => [session.session_id, session]),
  );
  const offered = commands
    .useValue()
    .filter(({ title, group, keys }) => keys !== "mod+k" && isMatch(`${title} ${group}`));
  const commandGroups = [...new Set(offered.map(({ group }) => group))].map((group) => ({
    value: group,
    items: offered
      .filter((command) => command.group === group)
      .map((command, index) => ({ ...command, value: `${group} ${command.title} ${index}` })),
  }));
  const records = (all: { id: string; name: string }[], path: string, icon: ReactNode) =>
    all
      .filter(({ name }) => enabled && isMatch(name))
      .slice(0, MAX_RECORDS)
      .map(({ id, name }) => ({ value: id, title: name, icon, run: () => navigate(path + id) }));
  const everything = {
    value: "search",
    title: `Search all sessions for “${search}”`,
    icon: <Search aria-hidden />,
    run: () => navigate(`/sessions?${new URLSearchParams({ q: search, archived: "1" })}`),
  };
  const sessionGroup = {
    value: enabled ? "Matching sessions" : "Recent sessions",
    items: [...[...sessions.values()].map(sessionItem), ...(enabled ? [everything] : [])],
  };
  const groups: ItemGroup[] = enabled
    ? [
        ...commandGroups,
        { value: "Environments", items: records(environments, "/environments/", <Boxes />) },
        { value: "Routines", items: records(routines, "/routines/", <CalendarClock />) },
        sessionGroup,
      ]
    : [sessionGroup, ...commandGroups];
  return { groups: groups.filter(({ items }) => items.length > 0), error: found.error };
}
