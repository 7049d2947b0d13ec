// The GitHub Apps from which sessions get their tokens.
import { Blocks, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { parseGitHost } from "../repository";
import { CALLBACK_PATH, createApp, linkAccount } from "../settings/github-flow";
import { ActionButton, Button } from "../ui/button";
import { confirm } from "../ui/confirm";
import { Checkbox, TextField } from "../ui/fields";
import { FieldError, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Card, ExternalLink, Loaded } from "../ui/layout";
import { parseField } from "../ui/refusal";
import { Row, Rows } from "../ui/rows";

type App = Schemas["App"];

function AppForm({ apps, onClose }: Closable & { apps: App[] }) {
  const saved = { host: "github.com", org: "", name: "", webhook: "", private: false };
  const form = useForm("github app", saved);
  const submit = async (values: typeof saved) => {
    const host = parseField("host", () => parseGitHost(values.host));
    const [org, name, webhook] = [values.org, values.name, values.webhook].map(
      (text) => text.trim() || undefined,
    );
    const query = { org, name, webhook, private: values.private, console: true };
    const manifest = await api.get("/v1/github/apps/{host}/manifest", { path: { host }, query });
    const old = apps.find((app) => app.host === host);
    const body = "Once the new App is created, every user must link their account again.";
    if (old && !(await confirm({ title: `Replace ${old.name}?`, body, action: "Replace" }))) {
      throw new FieldError("host", `${host} has an App already.`);
    }
    createApp(host, manifest);
  };
  return (
    <FormDialog title="Create a GitHub App" button="Continue" {...{ form, submit, onClose }}>
      <div className="fields">
        <TextField label="GitHub host" required {...form.field("host")} />
        <TextField label="Organisation" placeholder="Your own account" {...form.field("org")} />
      </div>
      <TextField label="Name" placeholder="You can change it on GitHub" {...form.field("name")} />
      <TextField
        label="Address for webhooks"
        inputMode="url"
        placeholder="None: berth polls for events"
        hint="A URL of this server that GitHub can reach."
        {...form.field("webhook")}
      />
      <Checkbox
        label="Make it private"
        hint="Only its owner, or the organisation's members, can then link an account. Enterprise Managed Users need this."
        {...form.field("private")}
      />
    </FormDialog>
  );
}

const AppRow = ({ app: { host, name, url, linked } }: { app: App }) => (
  <Row icon={Blocks} title={<ExternalLink href={url}>{name}</ExternalLink>} notes={[host]}>
    <ExternalLink className="button small" href={`${url}/installations/new`}>
      Install
    </ExternalLink>
    {!linked && (
      <ActionButton small aria-label={`Link your account on ${host}`} run={() => linkAccount(host)}>
        Link
      </ActionButton>
    )}
    <ActionButton
      kind="ghost"
      small
      icon={Trash2}
      label={`Remove ${name}`}
      confirmation={{
        title: `Remove ${name} from berth?`,
        body:
          "Every session loses its tokens, and its key cannot be brought back. The App stays on " +
          "GitHub until you delete it there.",
        action: "Remove",
      }}
      run={() => api.delete("/v1/github/apps/{host}", { path: { host } })}
    />
  </Row>
);

export function GitHubApps() {
  const apps = useGet("/v1/github/apps");
  const [isCreating, setCreating] = useState(false);
  return (
    <Card
      title="GitHub Apps"
      description="An App gives each session a short-lived token for its own repositories."
      actions={
        <Button icon={Plus} disabled={!apps.data} onClick={() => setCreating(true)}>
          Create an App
        </Button>
      }
    >
      <Loaded from={apps}>
        {(all) => (
          <Rows>
            {all.map((app) => (
              <AppRow key={app.host} app={app} />
            ))}
          </Rows>
        )}
      </Loaded>
      {!!apps.data?.length && (
        <small>
          If GitHub refuses to link an account, add this callback URL in the App's settings there:{" "}
          <code>{location.origin + CALLBACK_PATH}</code>
        </small>
      )}
      {isCreating && <AppForm apps={apps.data ?? []} onClose={() => setCreating(false)} />}
    </Card>
  );
}
