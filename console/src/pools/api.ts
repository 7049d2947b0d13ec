// What the pools' pages share.
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { useShownOnce } from "../ui/shown-once";

export const POOLS = "/v1/code/runners/self-hosted/pools";
export const BUILT_IN = "ccpool_default";

export const ISOLATIONS: Record<Schemas["Isolation"], { title: string; hint: string }> = {
  container: { title: "Container", hint: "Each session gets a container on the runner's kernel." },
  microvm: { title: "MicroVM", hint: "Each session gets a virtual machine with its own kernel." },
  sidecar: { title: "Sidecar", hint: "Each session runs beside its runner in a Kubernetes pod." },
  process: { title: "Process", hint: "This is no sandbox, so its runners get no stored secrets." },
};

export const usePool = (pool: string, refreshSecs: number) =>
  useGet(`${POOLS}/{pool}`, { path: { pool }, refreshSecs });

export function usePoolSecrets() {
  const secrets = useShownOnce("pools");
  const show = ({ pool, secret_id, pool_secret }: Schemas["PoolWithSecret"]) => {
    const isolation = pool.isolation === "process" ? "" : ` --isolation ${pool.isolation}`;
    const command = `berth self-hosted-runner --api-url ${location.origin} --environment-secret-file secret`;
    secrets.show({
      id: `${pool.pool_id} ${secret_id}`,
      label: `the secret of the pool ${pool.name}`,
      secret: pool_secret,
      advice: "Its runners read it from a file.",
      extras: pool.isolation === "sidecar" ? {} : { "Start a runner": command + isolation },
    });
  };
  /** The secrets of one pool. */
  const of = (id: string) => ({
    ...secrets,
    all: secrets.all.filter((secret) => secret.id.startsWith(`${id} `)),
  });
  return { show, of };
}

export const count = (number: number, noun: string) =>
  `${number.toLocaleString()} ${noun}${number === 1 ? "" : "s"}`;
