// An environment's credentials.
import { KeyRound, Pencil, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { Button } from "../ui/button";
import { Dialog } from "../ui/dialog";
import { Empty } from "../ui/layout";
import { Menu } from "../ui/menu";
import { type Column, Table } from "../ui/table";
import { CredentialForm } from "./credential-form";
import { type Credential, describeKind } from "./credential-kinds";
import type { TabProps } from "./settings";

const PURPOSE =
  "The proxy adds a secret to requests outside the sandbox, so the agent never sees it.";

export function Credentials({ environment: { id, credentials, effective }, mayEdit }: TabProps) {
  const [editing, setEditing] = useState<{ old?: Credential }>();
  const isPermitted = effective?.allows_custom_hosts ?? true;
  const menu = (old: Credential) => {
    const path = { environment: id, name: old.name };
    const remove = {
      title: "Remove",
      icon: Trash2,
      danger: true,
      run: () => api.delete("/v1/environments/{environment}/credentials/{name}", { path }),
      confirmation: {
        title: `Remove “${old.name}”?`,
        body: "Its secret is deleted, and running sessions lose it within seconds.",
        action: "Remove",
      },
    };
    const replace = { title: "Replace", icon: Pencil, run: () => setEditing({ old }) };
    return <Menu label={`Actions for ${old.name}`} items={[isPermitted && replace, remove]} />;
  };
  const columns: (Column<Credential> | false)[] = [
    { title: "Name", cell: ({ name }) => <strong>{name}</strong> },
    {
      title: "Hosts",
      cell: ({ hosts, path_prefix }) => (
        <code>{hosts.map((host) => host + (path_prefix ?? "")).join(", ")}</code>
      ),
    },
    { title: "Sent as", cell: (it) => describeKind(it) + (it.setup ? ", also in setup" : "") },
    mayEdit && { title: "", cell: menu },
  ];
  const add = mayEdit && isPermitted && (
    <Button icon={Plus} onClick={() => setEditing({})}>
      Add a credential
    </Button>
  );
  const close = () => setEditing(undefined);
  return (
    <>
      {!isPermitted && (
        <p className="callout warn">
          The team does not let members use credentials in their own environments.
          {credentials.length > 0 && " These are kept, and sessions do not get them."}
        </p>
      )}
      {credentials.length > 0 && (
        <div className="row spread">
          <span className="muted">{PURPOSE}</span>
          {add}
        </div>
      )}
      <Table
        columns={columns}
        rows={credentials}
        rowKey={({ name }) => name}
        empty={
          <Empty icon={KeyRound} title="No credentials" action={add}>
            {PURPOSE}
          </Empty>
        }
      />
      <Dialog
        title={editing?.old ? `Replace “${editing.old.name}”` : "Add a credential"}
        wide
        isOpen={!!editing}
        onClose={close}
      >
        {editing && <CredentialForm environment={id} old={editing.old} onDone={close} />}
      </Dialog>
    </>
  );
}
