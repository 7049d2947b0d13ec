// One pool, with its runners, queue and secrets.
import { Cpu, KeyRound, Plus } from "lucide-react";
import { Link, useLocation } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { ActionButton } from "../ui/button";
import { Badge, Card, Loaded, Page, toneOf } from "../ui/layout";
import { Menu } from "../ui/menu";
import { Row, Rows } from "../ui/rows";
import { ShownOnce } from "../ui/shown-once";
import { Age } from "../ui/time";
import { toast } from "../ui/toast";
import { useCurrentUser } from "../user";
import { BUILT_IN, count, ISOLATIONS, POOLS, usePool, usePoolSecrets } from "./api";

type Props = { detail: Schemas["PoolDetail"] };

const SPAWN_STATES: Record<Schemas["SpawnState"], string> = {
  placed: "A runner has room",
  pending: "Needs a runner",
  ordered: "A runner is starting",
  backing_off: "Will try again",
  circuit_broken: "Gave up",
};

/** Returns a function that gives a user's address. */
function useEmails() {
  const users = useGet("/v1/users").data;
  return (id: string) => users?.find(({ user_id }) => user_id === id)?.email ?? id;
}

function Runners({ detail: { runners } }: Props) {
  const emailOf = useEmails();
  const none = "No runner is connected. Start one on a machine of yours, with a secret from below.";
  return (
    <Card title="Runners" description={runners.length === 0 && none}>
      <Rows>
        {runners.map((runner) => (
          <Row
            key={runner.runner_id}
            icon={Cpu}
            title={runner.label || runner.runner_id}
            badge={runner.capacity === 0 && <Badge tone="warn">Draining</Badge>}
            notes={[
              runner.capacity > 0
                ? `${runner.active_sessions} of ${count(runner.capacity, "session")}`
                : count(runner.active_sessions, "session"),
              runner.session_id
                ? `Only for ${runner.session_id}`
                : runner.locked_account && `Only for ${emailOf(runner.locked_account)}`,
              <code>{runner.runner_id}</code>,
            ]}
          />
        ))}
      </Rows>
    </Card>
  );
}

function Queue({ detail: { pool, queue } }: Props) {
  const [me, emailOf] = [useCurrentUser(), useEmails()];
  const retry = (session: string) =>
    api.post(`${POOLS}/{pool}/queue/{session}/retry`, { path: { pool: pool.pool_id, session } });
  const stuck = queue.filter(({ spawn }) => ["backing_off", "circuit_broken"].includes(spawn));
  const retryAll = async () => {
    for (const { session_id } of stuck) await retry(session_id);
  };
  const row = (queued: Schemas["QueuedSession"]) => {
    const { session_id: id, owner_id, queued_at, spawn, attempts, error } = queued;
    const name = <code>{id}</code>;
    return (
      <Row
        key={id}
        title={owner_id === me.user_id ? <Link href={`/sessions/${id}`}>{name}</Link> : name}
        badge={<Badge tone={toneOf(spawn)}>{SPAWN_STATES[spawn]}</Badge>}
        notes={[
          emailOf(owner_id),
          <>
            Queued <Age time={queued_at} />
          </>,
          attempts > 0 && `${count(attempts, "runner")} ordered`,
        ]}
        problem={error}
      >
        {(error || stuck.includes(queued)) && (
          <ActionButton small aria-label={`Retry ${id}`} run={() => retry(id)}>
            Retry
          </ActionButton>
        )}
      </Row>
    );
  };
  return (
    <Card
      title="Queue"
      description={queue.length === 0 && "Nothing is queued."}
      actions={stuck.length > 1 && <ActionButton run={retryAll}>Retry all</ActionButton>}
    >
      <Rows>{queue.map(row)}</Rows>
    </Card>
  );
}

function Secrets({ detail: { pool, secrets } }: Props) {
  const emailOf = useEmails();
  const { show, of } = usePoolSecrets();
  const path = { pool: pool.pool_id };
  const revoke = async (secret: string) => {
    await api.delete(`${POOLS}/{pool}/secrets/{secret}`, { path: { ...path, secret } });
    of(pool.pool_id).hide(`${pool.pool_id} ${secret}`);
  };
  const row = ({ secret_id, made_by, created_at, expires_at }: Schemas["PoolSecret"]) => (
    <Row
      key={secret_id}
      icon={KeyRound}
      title={<code>{secret_id}</code>}
      notes={[
        <>
          Created <Age time={created_at} /> {made_by && `by ${emailOf(made_by)}`}
        </>,
        <>
          Expires <Age time={expires_at} />
        </>,
      ]}
    >
      <ActionButton
        small
        aria-label={`Revoke ${secret_id}`}
        confirmation={{
          title: `Revoke this secret of ${pool.name}?`,
          body:
            "The runners and orchestrators that use it exit." +
            (secrets.length === 1 ? " It is the pool's only secret." : ""),
          action: "Revoke",
        }}
        run={() => revoke(secret_id)}
      >
        Revoke
      </ActionButton>
    </Row>
  );
  return (
    <Card
      title="Secrets"
      description="Runners join with one. To rotate it, add another, and then revoke the old one."
      actions={
        <ActionButton
          icon={Plus}
          run={() => api.post(`${POOLS}/{pool}/secrets`, { path }).then(show)}
        >
          Add a secret
        </ActionButton>
      }
    >
      <ShownOnce secrets={of(pool.pool_id)} />
      <Rows>{secrets.map(row)}</Rows>
    </Card>
  );
}

function Actions({ detail: { pool, runners, queue } }: Props) {
  const [, navigate] = useLocation();
  const sessions = runners.reduce((sum, runner) => sum + runner.active_sessions, queue.length);
  const remove = async () => {
    await api.delete(`${POOLS}/{pool}`, { path: { pool: pool.pool_id } });
    navigate("/pools", { replace: true });
    toast(`The pool ${pool.name} is deleted.`);
  };
  const confirmation = {
    title: `Delete the pool ${pool.name}?`,
    body:
      "Its runners exit. Its sessions fail and cannot be resumed, even those that are suspended." +
      (sessions > 0 ? ` It has ${count(sessions, "session")} running or queued.` : ""),
    action: "Delete",
  };
  if (pool.pool_id === BUILT_IN) return null;
  return (
    <>
      {pool.environment_id && (
        <Link className="button" href={`/environments/${pool.environment_id}`}>
          Its environment
        </Link>
      )}
      <Menu
        label="More for this pool"
        items={[{ title: "Delete", danger: true, confirmation, run: remove }]}
      />
    </>
  );
}

export function PoolPage({ id }: { id: string }) {
  const query = usePool(id, 3);
  const detail = query.data;
  return (
    <Page
      title={detail?.pool.name ?? "Pool"}
      parent={{ title: "Pools", href: "/pools" }}
      description={detail && ISOLATIONS[detail.pool.isolation].hint}
      actions={detail && <Actions detail={detail} />}
    >
      <Loaded from={query}>
        {(detail) => (
          <>
            <Runners detail={detail} />
            <Queue detail={detail} />
            <Secrets detail={detail} />
          </>
        )}
      </Loaded>
    </Page>
  );
}
