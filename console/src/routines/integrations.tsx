// How another system starts a run, and how it hears that one has ended.
import { useState } from "react";
import { Link } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Routine } from "../api/types";
import { words } from "../format";
import { ActionButton } from "../ui/button";
import { Copy } from "../ui/copy";
import { Card, Loaded } from "../ui/layout";
import { Table } from "../ui/table";

export function FireToken({ routine: { id, has_token, fire_url } }: { routine: Routine }) {
  const path = { routine: id };
  const [token, setToken] = useState<string>();
  const create = async () =>
    setToken((await api.post("/v1/routines/{routine}/token", { path })).token);
  const revoke = async () => {
    await api.delete("/v1/routines/{routine}/token", { path });
    setToken(undefined);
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
      {token ? (
        <div className="stack">
          <p>Copy the token now. It is not shown again.</p>
          <Copy label="the token" text={token} />
          <Copy
            label="the command"
            text={`curl -X POST -H 'Authorization: Bearer ${token}' ${fire_url}`}
          />
        </div>
      ) : (
        has_token && <Copy label="the URL" text={fire_url} />
      )}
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
