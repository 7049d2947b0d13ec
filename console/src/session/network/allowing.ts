// Adding a refused host to the session's environment, for those who may and where it would work.
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { api } from "../../api/client";
import { refreshAll, useGet } from "../../api/queries";
import type { Confirmation } from "../../ui/confirm";
import { useCurrentUser } from "../../user";
import type { SessionProps } from "../props";
import { covers, type HostSummary } from "./hosts";

export type Remedy =
  | { kind: "allow"; run: () => Promise<unknown>; confirmation?: Confirmation }
  | { kind: "allowed" }
  | { kind: "impossible"; why: string };

export function useAllowing({ session, isMine }: SessionProps, hosts: HostSummary[]) {
  const path = { environment: session.environment_id };
  const isOwner = useCurrentUser().role === "owner";
  const unlisted = hosts.filter((host) => host.isUnlisted).length;
  const environment = useGet("/v1/environments/{environment}", { path, enabled: isMine }).data;
  const refused = useQuery({
    queryKey: ["refused hosts", path, unlisted],
    queryFn: ({ signal }) => api.get("/v1/environments/{environment}/refused", { path, signal }),
    enabled: isMine && unlisted > 0,
    placeholderData: keepPreviousData,
  });
  const remedyFor = ({ name, isUnlisted }: HostSummary): Remedy | undefined => {
    if (!isUnlisted || !environment || !refused.data) return undefined;
    const { network, allow } = environment.effective ?? environment;
    const refusal = refused.data.find(({ host }) => host === name);
    if (!refusal) {
      const isCovered =
        network === "full" || (network !== "none" && allow.some((rule) => covers(rule, name)));
      return isCovered ? { kind: "allowed" } : undefined;
    }
    if (!refusal.can_allow) {
      const why = environment.archived
        ? "The environment is archived."
        : environment.shared && !isOwner
          ? "An owner can allow it."
          : "The team's ceilings rule it out.";
      return { kind: "impossible", why };
    }
    // At the level `none`, allowing a host means changing the level. That also allows the hosts
    // that are already on the list.
    const isClosed = environment.network === "none";
    const opening = { network: "custom", include_trusted: false, expected: { network: "none" } };
    const body = { add: { allow: [name] }, ...(isClosed && opening) };
    const confirmation = {
      title: "Change the network level from none to custom?",
      body: `This also allows: ${environment.allow.join(", ")}`,
      action: "Allow",
      isDestructive: false,
    };
    return {
      kind: "allow",
      run: () => api.patch("/v1/environments/{environment}", { path, body }).finally(refreshAll),
      confirmation: isClosed && environment.allow.length > 0 ? confirmation : undefined,
    };
  };
  return { environment, remedyFor, error: refused.error };
}
