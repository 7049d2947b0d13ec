// The list of pools, and the keys with which the server signs for their sessions.
import { KeyRound, Plus, Server, Signature } from "lucide-react";
import { useState } from "react";
import { Link, useLocation } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { ActionButton, Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { CopyButton } from "../ui/copy";
import { SelectField, TextField } from "../ui/fields";
import { useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Badge, Card, Loaded, Page } from "../ui/layout";
import { atField } from "../ui/refusal";
import { Row, Rows } from "../ui/rows";
import { toast } from "../ui/toast";
import { BUILT_IN, count, ISOLATIONS, POOLS, usePool, usePoolSecrets } from "./api";

type Isolation = Schemas["Isolation"];

function PoolForm({ onClose }: Closable) {
  const [, navigate] = useLocation();
  const secrets = usePoolSecrets();
  const form = useForm("pool", { name: "", isolation: "container" as Isolation });
  const submit = async ({ name, isolation }: typeof form.values) => {
    const created = await api
      .post(POOLS, { body: { name: name.trim(), isolation } })
      .catch(atField("name", "name_taken"))
      .catch(atField("name", "invalid_request"));
    secrets.show(created);
    navigate(`/pools/${created.pool.pool_id}`);
  };
  const options = Object.entries(ISOLATIONS).map(([value, { title }]) => ({
    value: value as Isolation,
    title,
  }));
  return (
    <FormDialog title="New pool" button="Create" {...{ form, submit, onClose }}>
      <TextField
        label="Name"
        required
        hint="A shared environment with this name is created too."
        {...form.field("name")}
      />
      <SelectField
        label="Isolation"
        options={options}
        hint={`${ISOLATIONS[form.values.isolation].hint} It cannot be changed later.`}
        {...form.field("isolation")}
      />
    </FormDialog>
  );
}

function PoolRow({ pool: { pool_id, name, isolation } }: { pool: Schemas["Pool"] }) {
  const { runners, queue = [] } = usePool(pool_id, 10).data ?? {};
  const active = runners?.reduce((sum, runner) => sum + runner.active_sessions, 0);
  return (
    <Row
      icon={Server}
      title={<Link href={`/pools/${pool_id}`}>{name}</Link>}
      badge={pool_id === BUILT_IN && <Badge>Built in</Badge>}
      notes={[
        ISOLATIONS[isolation].title,
        runners && (runners.length > 0 ? count(runners.length, "runner") : "No runners"),
        !!active && count(active, "session"),
      ]}
    >
      {queue.length > 0 && (
        <Badge tone={queue.some(({ error }) => error) ? "bad" : "busy"}>
          {queue.length} queued
        </Badge>
      )}
      <Link className="button small" href={`/pools/${pool_id}`} aria-label={`Open ${name}`}>
        Open
      </Link>
    </Row>
  );
}

function SigningKeys() {
  const commitKey = useGet("/v1/code/.well-known/commit-key.json").data?.public_key;
  const rotate = () =>
    api.post("/v1/code/keys/rotate").then(() => toast("New tokens are signed with a new key."));
  return (
    <Card title="Signing keys">
      <Rows>
        <Row
          icon={Signature}
          title="Commit key"
          notes={["The public key that verifies the commits of runners with --configure-git"]}
        >
          {commitKey && <CopyButton text={commitKey} label="the commit key" />}
        </Row>
        <Row icon={KeyRound} title="Token key" notes={["It signs session tokens and work orders"]}>
          <ActionButton
            small
            aria-label="Rotate the token key"
            confirmation={{
              title: "Rotate the token key?",
              body: "The old key stays in the public key set for nine hours, so sessions go on.",
              action: "Rotate",
              isDestructive: false,
            }}
            run={rotate}
          >
            Rotate
          </ActionButton>
        </Row>
      </Rows>
    </Card>
  );
}

export function PoolList() {
  const pools = useGet(POOLS);
  const [isAdding, setAdding] = useState(false);
  useCommands([{ group: "Pools", title: "New pool", run: () => setAdding(true) }]);
  return (
    <Page
      title="Pools"
      description="A pool is a group of runners that share one queue."
      actions={
        <Button kind="primary" icon={Plus} onClick={() => setAdding(true)}>
          New pool
        </Button>
      }
    >
      <Card title="All pools">
        <Loaded from={pools}>
          {(all) => (
            <Rows>
              {all.map((pool) => (
                <PoolRow key={pool.pool_id} pool={pool} />
              ))}
            </Rows>
          )}
        </Loaded>
      </Card>
      <SigningKeys />
      {isAdding && <PoolForm onClose={() => setAdding(false)} />}
    </Page>
  );
}
