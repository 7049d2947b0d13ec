// The card for the secrets of the webhooks that the user's repositories send to berth.
import { Plus, Trash2, Webhook } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import type { Connections } from "../api/types";
import { parseGitHost } from "../repository";
import { ActionButton, Button } from "../ui/button";
import { TextField } from "../ui/fields";
import { FieldError, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Card } from "../ui/layout";
import { atField, parseField } from "../ui/refusal";
import { Row, Rows } from "../ui/rows";
import { ShownOnce, useShownOnce } from "../ui/shown-once";

const RECEIVER = "/v1/connections/git/{host}/webhook";

interface FormProps extends Closable {
  hosts: string[];
  suggested: string;
  create: (host: string) => Promise<void>;
}

function ReceiverForm({ hosts, suggested, create, onClose }: FormProps) {
  const form = useForm("git webhooks", { host: suggested });
  const submit = (values: typeof form.values) => {
    const host = parseField("host", () => parseGitHost(values.host));
    if (hosts.includes(host)) throw new FieldError("host", `${host} has a secret already.`);
    return create(host).catch(atField("host", "forge_unsupported"));
  };
  return (
    <FormDialog title="Set up webhooks" button="Create secret" {...{ form, submit, onClose }}>
      <p className="muted">The git host must be able to reach this server.</p>
      <TextField label="Git host" required {...form.field("host")} />
    </FormDialog>
  );
}

export function GitWebhooks({ connections }: { connections: Connections }) {
  const secrets = useShownOnce("git webhooks");
  const [isAdding, setAdding] = useState(false);
  const hosts = connections.github_webhooks;
  const create = async (host: string) => {
    const { url, secret, events } = await api.post(RECEIVER, { path: { host } });
    secrets.show({
      id: host,
      label: `the webhook secret for ${host}`,
      secret,
      advice: `In each repository, add it under Settings > Webhooks, and choose: ${events.join(", ")}.`,
      extras: { "Payload URL": url },
    });
  };
  const suggested =
    connections.git_hosts.find(
      (host) => connections.git_forges[host] !== "plain" && !hosts.includes(host),
    ) ?? "github.com";
  return (
    <Card
      id="git-webhooks"
      title="Events from git hosts"
      description="With a webhook in each repository, routines and auto-fix hear of events at once. Without, berth polls for them."
      actions={
        <Button icon={Plus} onClick={() => setAdding(true)}>
          Set up webhooks
        </Button>
      }
    >
      <ShownOnce secrets={secrets} />
      <Rows>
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
      {isAdding && (
        <ReceiverForm {...{ hosts, suggested, create }} onClose={() => setAdding(false)} />
      )}
    </Card>
  );
}
