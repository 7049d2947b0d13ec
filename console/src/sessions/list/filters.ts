// The list's filters, which live in the URL.
import { useSearchParams } from "wouter";

const NAMES = ["q", "state", "environment", "repository", "runs", "archived", "shared"] as const;

/** An empty value is no filter. `runs` is `only` or `none`, and the last two are `1`. */
export type Filters = Record<(typeof NAMES)[number], string>;

export function useFilters() {
  const [parameters, setParameters] = useSearchParams();
  const filters = Object.fromEntries(
    NAMES.map((name) => [name, parameters.get(name) ?? ""]),
  ) as Filters;
  const change = (changes: Partial<Filters>) => {
    const entries = Object.entries({ ...filters, ...changes }).filter(([, value]) => value);
    setParameters(entries, { replace: true });
  };
  return { filters, change, clear: () => setParameters([], { replace: true }) };
}

export const queryOf = (filters: Filters) => ({
  search: filters.q.trim() || undefined,
  state: filters.state || undefined,
  environment: filters.environment || undefined,
  repository: filters.repository || undefined,
  manual: filters.runs === "none",
  routine_runs: filters.runs === "only",
  archived: !!filters.archived,
  shared: !!filters.shared,
});
