// Sums up the proxy's decisions by host.
import type { Schemas } from "../../api/types";

export type Decision = Schemas["EgressRecord"];

/** The `rule` of a decision on a host that no rule allows. */
const UNLISTED = "default deny";

export interface HostSummary {
  /** The host, with its port unless that is 80 or 443. It is also the rule that allows it. */
  name: string;
  allowed: number;
  refused: number;
  /** Whether it was refused for want of a rule, and not for what it asked. */
  isUnlisted: boolean;
  /** The latest refusal, or else the latest decision. */
  latest: Decision;
}

export const destination = ({ host, port }: Decision): string =>
  [80, 443].includes(port) ? host : `${host}:${port}`;

/** Hosts with a refusal come first. Each keeps its place as more arrive, so no button moves away. */
export function summarize(decisions: Decision[]): HostSummary[] {
  const hosts = new Map<string, HostSummary>();
  for (const one of decisions) {
    const name = destination(one);
    const host = hosts.get(name) ?? {
      name,
      allowed: 0,
      refused: 0,
      isUnlisted: false,
      latest: one,
    };
    const isRefusal = one.decision === "denied";
    host[isRefusal ? "refused" : "allowed"] += 1;
    if (isRefusal) host.isUnlisted = one.rule === UNLISTED;
    if (isRefusal || host.refused === 0) host.latest = one;
    hosts.set(name, host);
  }
  return [...hosts.values()].sort(
    (one, other) => Math.sign(other.refused) - Math.sign(one.refused),
  );
}

/** The rule that decided, in the user's words. */
export const reasonOf = ({ rule }: Decision): string =>
  ({ [UNLISTED]: "Not on the allowed list", "denied host": "On the team's list of denied hosts" })[
    rule
  ] ?? rule.charAt(0).toUpperCase() + rule.slice(1);

/** Whether an allow rule, such as `*.a.test`, covers a host's name. */
export const covers = (rule: string, name: string): boolean =>
  rule.startsWith("*.") ? name.endsWith(rule.slice(1)) : rule === name;
