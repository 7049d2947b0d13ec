import { useState } from "preact/hooks";
import { call, useLoad } from "../api";
import { age } from "../format";
import type { Pool } from "../types";
import { Action, Badge, Card, choices, Copy, Field, Form, Loaded, Page, Table } from "../ui";

const POOLS = "/code/runners/self-hosted/pools";

interface Detail {
  runners: { label: string; capacity: number; active_sessions: number }[];
  queue: { session_id: string; queued_at: string; spawn: string; error: string | null }[];
}

function PoolCard({ pool }: { pool: Pool }) {
  const path = `${POOLS}/${pool.pool_id}`;
  const detail = useLoad<Detail>(path, 3);
  const waiting = ({ session_id, queued_at, spawn, error }: Detail["queue"][number]) => [
    <code>{session_id}</code>,
    age(queued_at),
    <>
      <Badge is={spawn} /> {error}
    </>,
    error && <Action run={() => call("POST", `${path}/queue/${session_id}/retry`).then(detail.reload)}>Retry</Action>,
  ];
  return (
    <Card title={`${pool.name} (${pool.isolation})`}>
      <Loaded from={detail}>
        {({ runners, queue }) => (
          <>
            <Table
              head={["Runner", "Sessions"]}
              rows={runners.map((it) => [
                it.label,
                it.capacity ? `${it.active_sessions} of ${it.capacity}` : `${it.active_sessions}, draining`,
              ])}
              empty={
                <>
                  No runner is connected. Start one with <code>berth self-hosted-runner</code>.
                </>
              }
            />
            <Table head={["Queued", "Since", "State", ""]} rows={queue.map(waiting)} empty="Nothing is queued." />
          </>
        )}
      </Loaded>
    </Card>
  );
}

export function Pools() {
  const pools = useLoad<Pool[]>(POOLS);
  const [secret, setSecret] = useState("");
  const create = async (field: (name: string) => string) => {
    setSecret(
      (
        await call<{ pool_secret: string }>("POST", POOLS, {
          name: field("name").trim(),
          isolation: field("isolation"),
        })
      ).pool_secret,
    );
    pools.reload();
  };
  return (
    <Page title="Pools">
      <Loaded from={pools}>{(all) => all.map((pool) => <PoolCard key={pool.pool_id} pool={pool} />)}</Loaded>
      <Card title="New pool">
        <Form button="Create" submit={create} clears>
          <div class="fields">
            <Field label="Name" name="name" required />
            <Field label="Isolation" name="isolation" options={choices("container", "microvm", "sidecar", "process")} />
          </div>
        </Form>
        {secret && (
          <>
            <p>Its runners need this secret, which is not shown again.</p>
            <Copy text={secret} label="the secret" />
          </>
        )}
      </Card>
    </Page>
  );
}
