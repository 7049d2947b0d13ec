// How another system starts a run, and how it hears that one has ended.
import { Link } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Routine } from "../api/types";
import { words } from "../format";
import { ActionButton } from "../ui/button";
import { Copy } from "../ui/copy";
import { Card, Loaded } from "../ui/layout";
import { ShownOnce, useShownOnce } from "../ui/shown-once";
import { Table } from "../ui/table";

export function FireToken({ routine: { id, has_token, fire_url } }: { routine: Routine }) {
  const path = { routine: id };
  const secrets = useShownOnce(`routine ${id}`);
  const create = async () => {
    const { token } = await api.post("/v1/routines/{routine}/token", { path });
    const command = `curl -X POST -H 'Authorization: Bearer ${token}' ${fire_url}`;
    secrets.show({
      id,
      label: "the token",
      secret: token,
      extras: { "A request with it": command },
    });
  };
  const revoke = async () => {
    await api.delete("/v1/routines/{routine}/token", { path });
    secrets.hide(id);
  };
  const body = "Whatever uses the current token can no longer start a run.";
  const actions = has_token ? (
    <>
      <ActionButton
        run={create}
        confirmation={{ title: "Replace the token?", body, action: "Replace" }}
      >
        Replace token
      </ActionButton>
      <ActionButton
        kind="danger"
        run={revoke}
        confirmation={{ title: "Revoke the token?", body, action: "Revoke" }}
      >
        Revoke
      </ActionButton>
    </>
  ) : (
    <ActionButton run={create}>Create token</ActionButton>
  );
  return (
    <Card
      title="Start a run by API"
      description="A POST with this routine's token starts a run. The token can do nothing else."
      actions={actions}
    >
      <ShownOnce secrets={secrets} />
      {has_token && secrets.all.length === 0 && <Copy label="the URL" text={fire_url} />}
    </Card>
  );
}

export function Notifications() {
  const webhooks = useGet("/v1/webhooks");
  return (
    <Card
      title="Notifications"
      description="Your webhooks, such as one for Slack, are told about the runs of all your routines."
      actions={
        <Link className="button" href="/settings#webhooks">
          {webhooks.data?.length ? "Change webhooks" : "Add a webhook"}
        </Link>
      }
    >
      <Loaded from={webhooks}>
        {(rows) => (
          <Table
            columns={[
              { title: "Webhook", cell: ({ name }) => <strong>{name}</strong> },
              { title: "Host", cell: ({ host }) => <code>{host}</code> },
              { title: "Events", cell: ({ events = [] }) => events.map(words).join(", ") },
              rows.some(({ error }) => error) && { title: "Last failure", cell: (it) => it.error },
            ]}
            rows={rows}
            rowKey={({ name }) => name}
            empty={null}
          />
        )}
      </Loaded>
    </Card>
  );
}
