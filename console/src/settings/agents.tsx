// The card for the agents that sessions can run. An owner installs, pins and adds them here.
import { Bot, Ellipsis, Plus } from "lucide-react";
import { useState } from "react";
import { useLocation } from "wouter";
import { agentTitle } from "../agent-traits";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { usePools } from "../environments/images";
import { BUILT_IN_POOL } from "../environments/settings";
import { lines, size } from "../format";
import { Button } from "../ui/button";
import { CodeField } from "../ui/code-editor";
import { useCommands } from "../ui/commands";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import { FieldError, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Badge, Card, Loaded } from "../ui/layout";
import { Menu } from "../ui/menu";
import { Row, Rows } from "../ui/rows";
import { useCurrentUser } from "../user";

type Agent = Schemas["Agent"];

const PROVIDERS = [
  { value: "", title: "None" },
  { value: "anthropic", title: "Anthropic" },
  { value: "openai", title: "OpenAI" },
  { value: "google", title: "Google" },
  { value: "bedrock", title: "Bedrock" },
  { value: "vertex", title: "Vertex" },
  { value: "foundry", title: "Foundry" },
] as const;

function DefinitionForm({ known, taken, onClose }: Closable & { known?: Agent; taken: string[] }) {
  const saved = {
    name: known?.name ?? "",
    command: known?.custom?.command.join("\n") ?? "",
    provider: known?.custom?.provider ?? ("" as (typeof PROVIDERS)[number]["value"]),
    install_script: known?.custom?.install_script ?? "",
  };
  const form = useForm(`agent ${known?.name}`, saved);
  const submit = async ({ command, provider, install_script, ...values }: typeof saved) => {
    const name = values.name.trim().toLowerCase();
    if (!known && taken.includes(name)) throw new FieldError("name", "An agent has this name.");
    const body = { command: lines(command), provider: provider || null, install_script };
    await api.put("/v1/agents/{name}", { path: { name }, body });
  };
  const title = known ? `Edit ${known.name}` : "Add an agent";
  return (
    <FormDialog {...{ title, form, submit, onClose }} wide button={known ? "Save" : "Add"}>
      {!known && <TextField label="Name" required {...form.field("name")} />}
      <TextField
        label="Command"
        required
        code
        rows={2}
        hint="The program that speaks the Agent Client Protocol, then each argument on its own line."
        {...form.field("command")}
      />
      <SelectField label="Model provider" options={[...PROVIDERS]} {...form.field("provider")} />
      <CodeField
        label="Install script"
        language="shell"
        rows={4}
        placeholder="Such as: npm install -g @acme/agent@1.2.3"
        hint="It runs once, in a sandbox, and installs the agent in $BERTH_AGENT_DIR. Without one, each image must have the agent."
        {...form.field("install_script")}
      />
    </FormDialog>
  );
}

function InstallForm({ agent, onClose }: Closable & { agent: Agent }) {
  const [, navigate] = useLocation();
  const pools = usePools().filter(({ isolation }) => isolation !== "process");
  const form = useForm(`install ${agent.name}`, { version: "", pool: BUILT_IN_POOL, force: false });
  const submit = async ({ version, pool, force }: typeof form.values) => {
    const body = { version: version.trim() || null, pool, force };
    const started = await api.post("/v1/agents/{name}/install", {
      path: { name: agent.name },
      body,
    });
    navigate(`/sessions/${started.session_id}`);
  };
  const title = `Install ${agentTitle(agent.name)}`;
  return (
    <FormDialog {...{ title, form, submit, onClose }} button="Install">
      {agent.package && (
        <TextField
          label="Version to pin"
          placeholder={agent.version ?? ""}
          hint={`Sessions keep to a pinned version. berth was tested with ${agent.tested_version}.`}
          {...form.field("version")}
        />
      )}
      {pools.length > 1 && (
        <SelectField
          label="Pool"
          options={pools.map(({ pool_id, name }) => ({ value: pool_id, title: name }))}
          {...form.field("pool")}
        />
      )}
      <Checkbox label="Install it even if a copy is stored" {...form.field("force")} />
    </FormDialog>
  );
}

function installNote({ version, installs }: Agent) {
  const current = installs.filter((install) => install.version === version);
  if (!version) return "From the session's image";
  if (current.length === 0) return "Installed at its first use";
  const architectures = [...new Set(current.map(({ architecture }) => architecture))].join(", ");
  return `Installed for ${architectures}, ${size(current[0]!.layer.bytes)}`;
}

export function Agents() {
  const agents = useGet("/v1/agents");
  const isOwner = useCurrentUser().role === "owner";
  const [editing, setEditing] = useState<{ known?: Agent }>();
  const [installing, setInstalling] = useState<Agent>();
  const add = { group: "Settings", title: "Add an agent", run: () => setEditing({}) };
  useCommands(isOwner ? [add] : []);
  const row = (agent: Agent) => {
    const { name, custom, version, pinned, installs } = agent;
    const title = agentTitle(name);
    const action = custom ? "Remove" : "Reset";
    const remove = {
      title: action,
      danger: true,
      confirmation: {
        title: `${action} ${title}?`,
        body: custom
          ? "Environments and routines that name it can start no more sessions."
          : `Its stored copies are removed. Its next use installs version ${agent.tested_version}.`,
        action,
      },
      run: () => api.delete("/v1/agents/{name}", { path: { name } }),
    };
    const items = [
      ...(version ? [{ title: "Install…", run: () => setInstalling(agent) }] : []),
      ...(custom ? [{ title: "Edit…", run: () => setEditing({ known: agent }) }] : []),
      ...(custom || pinned || installs.length > 0 ? [remove] : []),
    ];
    return (
      <Row
        key={name}
        icon={Bot}
        title={title}
        badge={pinned && <Badge>Pinned</Badge>}
        notes={[custom ? custom.command.join(" ") : `Version ${version}`, installNote(agent)]}
      >
        {isOwner && (
          <Menu
            trigger={<Button kind="ghost" small icon={Ellipsis} label={`More for ${title}`} />}
            items={items}
          />
        )}
      </Row>
    );
  };
  return (
    <Card
      id="agents"
      title="Agents"
      description="berth installs each agent once, and every sandbox uses that copy."
      actions={
        isOwner && (
          <Button icon={Plus} onClick={add.run}>
            Add agent
          </Button>
        )
      }
    >
      <Loaded from={agents}>
        {(all) => <Rows>{all.filter(({ name }) => name !== "shell").map(row)}</Rows>}
      </Loaded>
      {editing && (
        <DefinitionForm
          {...editing}
          taken={agents.data?.map(({ name }) => name) ?? []}
          onClose={() => setEditing(undefined)}
        />
      )}
      {installing && <InstallForm agent={installing} onClose={() => setInstalling(undefined)} />}
    </Card>
  );
}
