// The card for the user's tokens at git hosts.
import { GitBranch, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import type { Connections, Schemas } from "../api/types";
import { parseGitHost, parseRepository } from "../repository";
import { ActionButton, Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { confirm } from "../ui/confirm";
import { SelectField, TextField } from "../ui/fields";
import { FieldError, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Card } from "../ui/layout";
import { atField, parseField } from "../ui/refusal";
import { Row, Rows } from "../ui/rows";
import { toast } from "../ui/toast";

type Forge = Schemas["Forge"];

const FORGES: Record<Forge, string> = {
  github: "GitHub",
  gitlab: "GitLab",
  gitea: "Gitea or Forgejo",
  plain: "Git alone, with no pull requests",
};

const FORGE_OPTIONS = Object.entries(FORGES).map(([value, title]) => ({
  value: value as Forge | "",
  title,
}));

function readHost(text: string): { host: string; repository?: string } {
  try {
    const repository = parseRepository(text);
    return { host: hostWithPort(repository), repository };
  } catch {
    const host = parseField("host", () => parseGitHost(text));
    return { host: /^\s*http:/i.test(text) ? hostWithPort(`http://${host}`) : host };
  }
}

/** A host with no port stands for 443. */
function hostWithPort(url: string) {
  const { protocol, host, port } = new URL(url);
  return protocol === "http:" && !port ? `${host}:80` : host;
}

interface FormProps extends Closable {
  connections: Connections;
  /** The host whose token is replaced. */
  known?: string;
}

function ConnectForm({ connections, known, onClose }: FormProps) {
  const { git_forges, git_hosts, git_usernames } = connections;
  const saved = {
    host: known ?? (git_hosts.includes("github.com") ? "" : "github.com"),
    token: "",
    forge: ((known && git_forges[known]) ?? "") as Forge | "",
    username: (known && git_usernames[known]) ?? "",
  };
  const form = useForm(`git host ${known}`, saved, ["token"]);
  const connect = async (values: typeof saved) => {
    const { host, repository } = readHost(values.host);
    if (!known && git_hosts.includes(host)) {
      const body = "The stored token cannot be brought back.";
      if (!(await confirm({ title: `Replace the token for ${host}?`, body, action: "Replace" }))) {
        throw new FieldError("host", `${host} is connected already.`);
      }
    }
    // The server keeps the stored user name unless one is given.
    const username = "username" in form.edits ? values.username.trim() : null;
    const forge = ("forge" in form.edits && values.forge) || undefined;
    await api
      .put("/v1/connections/git/{host}", {
        path: { host },
        query: { repository, forge },
        body: { token: values.token.trim(), username },
      })
      .catch(atField("token", "git_token_refused"));
    toast(`${host} is connected.`);
  };
  const title = known ? `Replace the token for ${known}` : "Connect a git host";
  return (
    <FormDialog {...{ title, form, onClose }} button={known ? "Save" : "Connect"} submit={connect}>
      {!known && (
        <TextField
          label="Host"
          required
          hint="Or paste the URL of a private repository, and the token is tried on it."
          {...form.field("host")}
        />
      )}
      <TextField
        label="Access token"
        type="password"
        required
        hint="It needs write access to your repositories' contents and pull requests."
        {...form.field("token")}
      />
      <SelectField
        label="Kind"
        options={known ? FORGE_OPTIONS : [{ value: "", title: "Detect it" }, ...FORGE_OPTIONS]}
        {...form.field("forge")}
      />
      <TextField
        label="User name"
        placeholder="Only if the host needs one"
        {...form.field("username")}
      />
    </FormDialog>
  );
}

export function GitHosts({ connections }: { connections: Connections }) {
  const [editing, setEditing] = useState<{ known?: string }>();
  useCommands([{ group: "Settings", title: "Connect a git host", run: () => setEditing({}) }]);
  return (
    <Card
      id="git"
      title="Git hosts"
      description="Sessions clone and push with these tokens, each only to its own repositories."
      actions={
        <Button icon={Plus} onClick={() => setEditing({})}>
          Connect a host
        </Button>
      }
    >
      <Rows>
        {connections.git_hosts.map((host) => (
          <Row
            key={host}
            icon={GitBranch}
            title={host}
            notes={[
              FORGES[connections.git_forges[host] ?? "plain"],
              connections.git_usernames[host] && `As ${connections.git_usernames[host]}`,
            ]}
          >
            <Button
              small
              aria-label={`Replace the token for ${host}`}
              onClick={() => setEditing({ known: host })}
            >
              Replace
            </Button>
            <ActionButton
              kind="ghost"
              small
              icon={Trash2}
              label={`Disconnect ${host}`}
              confirmation={{
                title: `Disconnect ${host}?`,
                body: "Your sessions and routines can no longer clone or push with this token.",
                action: "Disconnect",
              }}
              run={() => api.delete("/v1/connections/git/{host}", { path: { host } })}
            />
          </Row>
        ))}
      </Rows>
      {editing && (
        <ConnectForm connections={connections} {...editing} onClose={() => setEditing(undefined)} />
      )}
    </Card>
  );
}
