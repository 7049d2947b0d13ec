// The card for the webhooks that tell the user about their sessions.
import { Bell, Ellipsis, Plus } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { refresh, useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { ActionButton, Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import { FieldError, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Card, Loaded } from "../ui/layout";
import { Menu } from "../ui/menu";
import { atField } from "../ui/refusal";
import { Row, Rows } from "../ui/rows";
import { ShownOnce, useShownOnce } from "../ui/shown-once";
import { toast } from "../ui/toast";

type Webhook = Schemas["Webhook"];

const EVENTS = { finished: "Finishes", failed: "Fails", needs_input: "Needs input" };
const EVENT_NAMES = Object.keys(EVENTS) as (keyof typeof EVENTS)[];

const either = new Intl.ListFormat("en-GB", { type: "disjunction" });

const FORMATS = [
  { value: "json", title: "Signed JSON" },
  { value: "slack", title: "Slack message" },
] as const;

function WebhookForm({ known, onClose }: Closable & { known?: Webhook }) {
  const secrets = useShownOnce("webhooks");
  const isOn = (event: keyof typeof EVENTS) => known?.events?.includes(event) ?? true;
  const saved = {
    name: known?.name ?? "",
    url: "",
    format: known?.format ?? ("json" as Webhook["format"]),
    finished: isOn("finished"),
    failed: isOn("failed"),
    needs_input: isOn("needs_input"),
    unattended_only: known?.unattended_only ?? false,
  };
  const form = useForm(`webhook ${known?.name}`, saved, ["url"]);
  const submit = async (values: typeof saved) => {
    const events = EVENT_NAMES.filter((event) => values[event]);
    // To the server, no events means all of them.
    if (events.length === 0) throw new FieldError("needs_input", "Choose at least one.");
    const { format, unattended_only } = values;
    const name = values.name.trim();
    const body = { name, url: values.url.trim(), format, events, unattended_only };
    const { secret } = await api
      .post("/v1/webhooks", { query: { replace: !!known }, body })
      .catch(atField("name", "name_taken", "You have a webhook with this name already."));
    secrets.hide(name);
    if (format === "json" && secret) {
      const advice = "The receiver checks each delivery with it.";
      secrets.show({ id: name, label: `the signing secret of ${name}`, secret, advice });
    }
  };
  const setUrl = (url: string) => {
    form.set("url", url);
    if (url.includes("//hooks.slack.com/")) form.set("format", "slack");
  };
  const title = known ? `Replace ${known.name}` : "Add a webhook";
  return (
    <FormDialog {...{ title, form, submit, onClose }} button={known ? "Replace" : "Add"}>
      {!known && <TextField label="Name" required {...form.field("name")} />}
      <TextField
        label="URL"
        inputMode="url"
        required
        placeholder={known ? `https://${known.host}/…` : "https://"}
        hint={`It is stored as a secret${known ? ", so give it again. The signing secret changes" : ""}.`}
        {...form.field("url")}
        onChange={setUrl}
      />
      <SelectField label="Format" options={[...FORMATS]} {...form.field("format")} />
      <fieldset>
        <legend>Send when a session</legend>
        {EVENT_NAMES.map((event) => (
          <Checkbox key={event} label={EVENTS[event]} {...form.field(event)} />
        ))}
      </fieldset>
      <Checkbox label="Skip turns that a person started" {...form.field("unattended_only")} />
    </FormDialog>
  );
}

export function Webhooks() {
  const webhooks = useGet("/v1/webhooks");
  const secrets = useShownOnce("webhooks");
  const [editing, setEditing] = useState<{ known?: Webhook }>();
  useCommands([{ group: "Settings", title: "Add a webhook", run: () => setEditing({}) }]);
  const row = (webhook: Webhook) => {
    const { name, host, format, events = [], unattended_only, error } = webhook;
    const path = { name };
    const test = async () => {
      await api.post("/v1/webhooks/{name}/test", { path }).finally(() => refresh("/v1/webhooks"));
      toast(`${name} accepted the test.`);
    };
    const remove = {
      title: "Remove",
      danger: true,
      confirmation: {
        title: `Remove the webhook ${name}?`,
        body: "The notifications that are still waiting for it are dropped.",
        action: "Remove",
      },
      run: () => api.delete("/v1/webhooks/{name}", { path }).then(() => secrets.hide(name)),
    };
    return (
      <Row
        key={name}
        icon={Bell}
        title={name}
        notes={[
          `${FORMATS.find(({ value }) => value === format)?.title} to ${host}`,
          `When a session ${either.format(events.map((event) => EVENTS[event].toLowerCase()))}`,
          unattended_only && "Only unattended turns",
        ]}
        problem={error && `The last delivery failed: ${error}`}
      >
        <ActionButton small aria-label={`Test ${name}`} run={test}>
          Test
        </ActionButton>
        <Menu
          trigger={<Button kind="ghost" small icon={Ellipsis} label={`More for ${name}`} />}
          items={[{ title: "Replace…", run: () => setEditing({ known: webhook }) }, remove]}
        />
      </Row>
    );
  };
  return (
    <Card
      id="webhooks"
      title="Notifications"
      description="Hear in Slack, or at any URL, when a session finishes, fails or needs you."
      actions={
        <Button icon={Plus} onClick={() => setEditing({})}>
          Add webhook
        </Button>
      }
    >
      <ShownOnce secrets={secrets} />
      <Loaded from={webhooks}>{(all) => <Rows>{all.map(row)}</Rows>}</Loaded>
      {editing && <WebhookForm {...editing} onClose={() => setEditing(undefined)} />}
    </Card>
  );
}
