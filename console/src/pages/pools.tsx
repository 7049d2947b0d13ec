// The page of runner pools, with their runners and queues.
import { useState } from "preact/hooks";
import { api } from "../api/client";
import type { Schemas } from "../api/types";
import { age } from "../format";
import { useGet } from "../hooks";
import { Copy } from "../ui/copy";
import { ActionButton, choices, Field, type FieldReader, Form } from "../ui/form";
import { Badge, Card, Loaded, Page, Table } from "../ui/layout";

const POOLS = "/v1/code/runners/self-hosted/pools";

function PoolCard({ pool }: { pool: Schemas["Pool"] }) {
  const path = { pool: pool.pool_id };
  const detail = useGet(`${POOLS}/{pool}`, { path, refreshSecs: 3 });
  const retry = (session: string) =>
    api
      .post(`${POOLS}/{pool}/queue/{session}/retry`, { path: { ...path, session } })
      .then(detail.reload);
  const queueRow = ({ session_id, queued_at, spawn, error }: Schemas["QueuedSession"]) => [
    <code>{session_id}</code>,
    age(queued_at),
    <>
      <Badge status={spawn} /> {error}
    </>,
    error && <ActionButton run={() => retry(session_id)}>Retry</ActionButton>,
  ];
  return (
    <Card title={`${pool.name} (${pool.isolation})`}>
      <Loaded from={detail}>
        {({ runners, queue }) => (
          <>
            <Table
              head={["Runner", "Sessions"]}
              rows={runners.map((runner) => [
                runner.label,
                runner.capacity
                  ? `${runner.active_sessions} of ${runner.capacity}`
                  : `${runner.active_sessions}, draining`,
              ])}
              empty={
                <>
                  No runner is connected. Start one with <code>berth self-hosted-runner</code>.
                </>
              }
            />
            <Table
              head={["Queued", "Since", "State", ""]}
              rows={queue.map(queueRow)}
              empty="Nothing is queued."
            />
          </>
        )}
      </Loaded>
    </Card>
  );
}

export function Pools() {
  const pools = useGet(POOLS);
  const [secret, setSecret] = useState("");
  const create = async (field: FieldReader) => {
    const { pool_secret } = await api.post(POOLS, {
      body: { name: field("name").trim(), isolation: field("isolation") as Schemas["Isolation"] },
    });
    setSecret(pool_secret);
    pools.reload();
  };
  return (
    <Page title="Pools">
      <Loaded from={pools}>
        {(all) => all.map((pool) => <PoolCard key={pool.pool_id} pool={pool} />)}
      </Loaded>
      <Card title="New pool">
        <Form button="Create" submit={create} resetOnSuccess>
          <div class="fields">
            <Field label="Name" name="name" required />
            <Field
              label="Isolation"
              name="isolation"
              options={choices("container", "microvm", "sidecar", "process")}
            />
          </div>
        </Form>
        {secret && (
          <>
            <p>The pool's runners need this secret. It is not shown again.</p>
            <Copy text={secret} label="the secret" />
          </>
        )}
      </Card>
    </Page>
  );
}
