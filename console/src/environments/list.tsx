// The list of environments, with the images that they start from.
import { Archive, Plus } from "lucide-react";
import { useState } from "react";
import { Link, useLocation } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Environment } from "../api/types";
import { Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { Dialog } from "../ui/dialog";
import { TextField } from "../ui/fields";
import { Form, useForm } from "../ui/form";
import { Badge, Empty, Loaded, Page } from "../ui/layout";
import { Tabs, useTab } from "../ui/sections";
import { type Column, Table } from "../ui/table";
import { formatSize } from "../ui/units";
import { Images } from "./images";
import { LEVELS } from "./settings";

const TABS = [
  { name: "active", title: "Active" },
  { name: "archived", title: "Archived" },
  { name: "images", title: "Images" },
];

export function resourcesOf(environment: Environment) {
  const { cpus, memory_bytes } = environment.effective ?? environment;
  return `${cpus} ${cpus === 1 ? "CPU" : "CPUs"}, ${formatSize(memory_bytes)}`;
}

const COLUMNS: Column<Environment>[] = [
  {
    title: "Name",
    cell: ({ id, name, shared, default: isDefault }) => (
      <span className="row">
        <Link className="record-link" href={`/environments/${id}`}>
          {name}
        </Link>
        {isDefault && <Badge tone="busy">Your default</Badge>}
        {shared && <Badge>Shared</Badge>}
      </span>
    ),
  },
  { title: "Network", cell: (it) => LEVELS[(it.effective ?? it).network].title },
  { title: "Image", cell: (it) => it.image },
  { title: "Resources", cell: resourcesOf },
];

function NewEnvironment() {
  const form = useForm("new environment", { name: "" });
  const [, navigate] = useLocation();
  const create = async ({ name }: { name: string }) => {
    const { id } = await api.post("/v1/environments", { body: { name: name.trim() } });
    navigate(`/environments/${id}`);
  };
  return (
    <Form form={form} submit={create} button="Create">
      <TextField {...form.field("name")} label="Name" placeholder="web" required />
    </Form>
  );
}

function EnvironmentTable({ archived }: { archived: boolean }) {
  const environments = useGet("/v1/environments", { query: { archived }, refreshSecs: 30 });
  const empty = (
    <Empty icon={Archive} title={archived ? "Nothing is archived" : "No environments"}>
      An archived environment keeps its settings and credentials, and starts no new sessions.
    </Empty>
  );
  return (
    <Loaded from={environments}>
      {(rows) => <Table columns={COLUMNS} rows={rows} rowKey={(it) => it.id} empty={empty} />}
    </Loaded>
  );
}

export function EnvironmentList() {
  const tab = useTab(TABS);
  const [isCreating, setCreating] = useState(false);
  const create = () => setCreating(true);
  useCommands([{ title: "New environment", group: "Environments", run: create }]);
  return (
    <Page
      title="Environments"
      description="What a session starts from, and what it may reach."
      actions={
        <Button kind="primary" icon={Plus} onClick={create}>
          New environment
        </Button>
      }
    >
      <Tabs label="Lists" tabs={TABS} />
      {tab === "images" ? <Images /> : <EnvironmentTable archived={tab === "archived"} />}
      <Dialog title="New environment" isOpen={isCreating} onClose={() => setCreating(false)}>
        <NewEnvironment />
      </Dialog>
    </Page>
  );
}
