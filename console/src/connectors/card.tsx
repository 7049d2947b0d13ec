// The card in Settings for the user's remote MCP servers.
import { Ellipsis, Plug, Plus } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { refresh, useGet } from "../api/queries";
import { ActionButton, Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { Card, Loaded } from "../ui/layout";
import { Menu } from "../ui/menu";
import { Row, Rows } from "../ui/rows";
import { toast } from "../ui/toast";
import { AUTH_TITLES, type Connector, ConnectorForm, ToolsForm } from "./forms";
import { signIn } from "./sign-in";

const count = (tools: string[]) => `${tools.length} ${tools.length === 1 ? "tool" : "tools"}`;

export function Connectors() {
  const connectors = useGet("/v1/connectors");
  const [editing, setEditing] = useState<{ known?: Connector }>();
  const [choosing, setChoosing] = useState<Connector>();
  useCommands([{ group: "Settings", title: "Add a connector", run: () => setEditing({}) }]);
  const row = (connector: Connector) => {
    const { name, url, auth, tools, server_tools, error } = connector;
    const path = { name };
    const test = async () => {
      const tried = await api
        .post("/v1/connectors/{name}/test", { path })
        .finally(() => refresh("/v1/connectors"));
      toast(`${name} works, and offers ${count(tried.server_tools)}.`);
    };
    const remove = {
      title: "Remove",
      danger: true,
      confirmation: {
        title: `Remove the connector ${name}?`,
        body: "Running sessions lose it. Your environments and routines that name it start no sessions.",
        action: "Remove",
      },
      run: () => api.delete("/v1/connectors/{name}", { path }),
    };
    const allowed =
      tools.length > 0 ? `${tools.length} of ${count(server_tools)}` : count(server_tools);
    return (
      <Row
        key={name}
        icon={Plug}
        title={name}
        notes={[url, AUTH_TITLES[auth], allowed]}
        problem={error && "Signed out. Sessions cannot use it until you sign in again."}
      >
        {error ? (
          <ActionButton small aria-label={`Sign in to ${name}`} run={() => signIn({ name })}>
            Sign in
          </ActionButton>
        ) : (
          <ActionButton small aria-label={`Test ${name}`} run={test}>
            Test
          </ActionButton>
        )}
        <Menu
          trigger={<Button kind="ghost" small icon={Ellipsis} label={`More for ${name}`} />}
          items={[
            { title: "Allowed tools…", run: () => setChoosing(connector) },
            auth === "oauth" && !error && { title: "Sign in again", run: () => signIn({ name }) },
            { title: "Replace…", run: () => setEditing({ known: connector }) },
            remove,
          ]}
        />
      </Row>
    );
  };
  return (
    <Card
      id="connectors"
      title="Connectors"
      description="Remote MCP servers that you can give to a task, an environment or a routine."
      actions={
        <Button icon={Plus} onClick={() => setEditing({})}>
          Add connector
        </Button>
      }
    >
      <Loaded from={connectors}>{(all) => <Rows>{all.map(row)}</Rows>}</Loaded>
      {editing && <ConnectorForm {...editing} onClose={() => setEditing(undefined)} />}
      {choosing && <ToolsForm connector={choosing} onClose={() => setChoosing(undefined)} />}
    </Card>
  );
}
