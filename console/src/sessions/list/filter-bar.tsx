// The search field and the filters of the full list.
import { Search } from "lucide-react";
import { useGet } from "../../api/queries";
import type { Session } from "../../api/types";
import { repositoryName } from "../../format";
import { useIsPhone } from "../../shell/layout";
import { Button } from "../../ui/button";
import { placed } from "../groups";
import { overview } from "../overview";
import { STATES } from "../state-icon";
import type { Filters, useFilters } from "./filters";

type Props = ReturnType<typeof useFilters> & {
  sessions: Session[];
  /** Whether the user has come back to the list, so that the focus belongs on a row. */
  isReturn: boolean;
  onLeaveDown: () => void;
};

export function FilterBar({ filters, change, clear, sessions, isReturn, onLeaveDown }: Props) {
  const environments = useGet("/v1/environments").data ?? [];
  const known = [...placed(overview.useValue().data).map(({ session }) => session), ...sessions];
  const repositories = new Set(known.flatMap((one) => one.repositories).map(repositoryName));
  const isPhone = useIsPhone();
  const select = (name: keyof Filters, label: string, any: string, options: string[][]) => {
    const value = filters[name];
    const isListed = !value || options.some(([option]) => option === value);
    return (
      <select
        aria-label={label}
        className={value ? "select is-set" : "select"}
        value={value}
        onChange={(event) => change({ [name]: event.target.value })}
      >
        <option value="">{any}</option>
        {[...options, ...(isListed ? [] : [[value]])].map(([option, title]) => (
          <option key={option} value={option}>
            {title ?? option}
          </option>
        ))}
      </select>
    );
  };
  const toggle = (name: "archived" | "shared", label: string) => (
    <label>
      <input
        type="checkbox"
        checked={!!filters[name]}
        onChange={(event) => change({ [name]: event.target.checked ? "1" : "" })}
      />
      {label}
    </label>
  );
  return (
    <div className="list-filters" role="search">
      <div className="list-search">
        <Search aria-hidden />
        <input
          type="search"
          name="search"
          aria-label="Search sessions"
          placeholder="Search titles, messages, repositories and branches"
          autoComplete="off"
          autoFocus={!isReturn && !isPhone}
          value={filters.q}
          onChange={(event) => change({ q: event.target.value })}
          onKeyDown={(event) => {
            if (!["ArrowDown", "Enter"].includes(event.key) || event.nativeEvent.isComposing)
              return;
            event.preventDefault();
            onLeaveDown();
          }}
        />
      </div>
      <div className="list-choices">
        {select(
          "state",
          "State",
          "Any state",
          Object.entries(STATES).map(([state, { title }]) => [state, title]),
        )}
        {select(
          "environment",
          "Environment",
          "Any environment",
          environments.map(({ id, name }) => [id, name]),
        )}
        {select(
          "repository",
          "Repository",
          "Any repository",
          [...repositories].sort().map((name) => [name]),
        )}
        {select("runs", "Started by", "Tasks and routine runs", [
          ["none", "Only tasks"],
          ["only", "Only routine runs"],
        ])}
        {toggle("archived", "Archived")}
        {toggle("shared", "Shared by others")}
        {Object.values(filters).some(Boolean) && (
          <Button kind="ghost" small onClick={clear}>
            Clear
          </Button>
        )}
      </div>
    </div>
  );
}
