// The card for the user's linked GitHub accounts, and for the secrets of their own webhooks.
import { Link2, Plus, Trash2, Webhook } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Connections, Schemas } from "../api/types";
import { parseGitHost } from "../repository";
import { ActionButton, Button } from "../ui/button";
import { ErrorMessage } from "../ui/error";
import { TextField } from "../ui/fields";
import { FieldError, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Card } from "../ui/layout";
import { parseField } from "../ui/refusal";
import { Row, Rows } from "../ui/rows";
import { ShownOnce, useShownOnce } from "../ui/shown-once";
import { useCurrentUser } from "../user";
import { linkAccount } from "./github-flow";

const RECEIVER = "/v1/connections/github/{host}/webhook";

function Account({ app: { host, name, linked } }: { app: Schemas["App"] }) {
  return (
    <Row
      icon={Link2}
      title={linked ? `${linked} on ${host}` : host}
      notes={[
        linked
          ? `Your sessions get tokens from the App ${name}`
          : `Link your account to the App ${name}, and you need no personal token`,
      ]}
    >
      {linked ? (
        <ActionButton
          small
          aria-label={`Unlink your account on ${host}`}
          confirmation={{
            title: `Unlink ${linked}?`,
            body: "Your sessions lose the App's tokens at once, even those that are running.",
            action: "Unlink",
          }}
          run={() => api.delete("/v1/connections/github/{host}", { path: { host } })}
        >
          Unlink
        </ActionButton>
      ) : (
        <ActionButton
          small
          aria-label={`Link your account on ${host}`}
          run={() => linkAccount(host)}
        >
          Link
        </ActionButton>
      )}
    </Row>
  );
}

interface FormProps extends Closable {
  hosts: string[];
  create: (host: string) => Promise<void>;
}

function ReceiverForm({ hosts, create, onClose }: FormProps) {
  const form = useForm("github webhooks", { host: "github.com" });
  const submit = (values: typeof form.values) => {
    const host = parseField("host", () => parseGitHost(values.host));
    if (hosts.includes(host)) throw new FieldError("host", `${host} has a secret already.`);
    return create(host);
  };
  return (
    <FormDialog title="Set up webhooks" button="Create secret" {...{ form, submit, onClose }}>
      <p className="muted">
        With a webhook in each repository, routines and auto-fix hear of events at once. Without,
        berth polls for them. GitHub must be able to reach this server.
      </p>
      <TextField label="GitHub host" required {...form.field("host")} />
    </FormDialog>
  );
}

export function GitHub({ connections }: { connections: Connections }) {
  const apps = useGet("/v1/github/apps");
  const isOwner = useCurrentUser().role === "owner";
  const secrets = useShownOnce("github webhooks");
  const [isAdding, setAdding] = useState(false);
  const hosts = connections.github_webhooks;
  const create = async (host: string) => {
    const { url, secret } = await api.post(RECEIVER, { path: { host } });
    secrets.show({
      id: host,
      label: `the webhook secret for ${host}`,
      secret,
      advice: "In each repository, add it under Settings > Webhooks, and send every event.",
      extras: { "Payload URL": url },
    });
  };
  const withoutApp = isOwner ? (
    <>
      With a <Link href="/team/server">GitHub App</Link>, nobody needs a personal token.
    </>
  ) : (
    "If an owner creates a GitHub App, you can link your account here."
  );
  return (
    <Card
      id="github"
      title="GitHub"
      description={apps.data?.length === 0 ? withoutApp : "Your linked account and webhooks."}
      actions={
        <Button icon={Plus} onClick={() => setAdding(true)}>
          Set up webhooks
        </Button>
      }
    >
      <ErrorMessage error={apps.error} retry={apps.refetch} />
      <ShownOnce secrets={secrets} />
      <Rows>
        {apps.data?.map((app) => (
          <Account key={app.host} app={app} />
        ))}
        {hosts.map((host) => (
          <Row key={host} icon={Webhook} title={`Webhooks from ${host}`}>
            <ActionButton
              small
              aria-label={`New secret for ${host}`}
              confirmation={{
                title: `Replace the webhook secret for ${host}?`,
                body: "Each repository's events are refused until you enter the new secret there.",
                action: "Replace",
              }}
              run={() => create(host)}
            >
              New secret
            </ActionButton>
            <ActionButton
              kind="ghost"
              small
              icon={Trash2}
              label={`Remove the webhook secret for ${host}`}
              confirmation={{
                title: `Remove the webhook secret for ${host}?`,
                body: "berth goes back to polling your repositories there.",
                action: "Remove",
              }}
              run={() => api.delete(RECEIVER, { path: { host } }).then(() => secrets.hide(host))}
            />
          </Row>
        ))}
      </Rows>
      {isAdding && <ReceiverForm {...{ hosts, create }} onClose={() => setAdding(false)} />}
    </Card>
  );
}
