// The settings page: the user's model key, git hosts, commit author and tokens.
import { useState } from "preact/hooks";
import { api, CONSOLE_KEY } from "../api/client";
import type { Schemas, Token, User } from "../api/types";
import { age } from "../format";
import { useCurrentUser, useGet, useLoad } from "../hooks";
import { Copy } from "../ui/copy";
import { ActionButton, Field, type FieldReader, Form } from "../ui/form";
import { Card, Loaded, Page, Table } from "../ui/layout";
import { SettingsForm } from "../ui/settings-form";
import { ModelKey } from "./model-key";

const LIFETIMES = [30, 90, 365].map((days) => [String(days * 86_400), `${days} days`] as const);

const DEPENDENTS: Record<Schemas["DependentKind"], (name: string) => string> = {
  api: (name) => `the token ${name}`,
  browser: () => "a signed-in browser",
  link: () => "an unused sign-in link",
  routine_token: (name) => `the token of the routine ${name}`,
  pool_secret: (name) => `a secret of the pool ${name}`,
};

/** Asks whether to revoke a token, and lists the credentials that would be revoked with it. */
async function confirmRevoke(token: Token): Promise<boolean> {
  const dependents = await api.get("/v1/tokens/{id}/dependents", { path: { id: token.token_id } });
  const lines = dependents.map(({ kind, name }) => `\n- ${DEPENDENTS[kind]?.(name) ?? name}`);
  const warning = `\n\nThese were created with it, and will also be revoked:${lines.join("")}`;
  return confirm(`Revoke ${token.name}?${lines.length > 0 ? warning : ""}`);
}

function Tokens() {
  const tokens = useGet("/v1/tokens");
  const [newTokens, setNewTokens] = useState<Token[]>([]);
  const create = async (field: FieldReader) => {
    const token = await api.post("/v1/tokens", {
      body: { name: field("name").trim(), expires_in_secs: Number(field("life")) || null },
    });
    setNewTokens((earlier) => [token, ...earlier]);
    tokens.reload();
  };
  const revoke = async (token: Token) => {
    if (!(await confirmRevoke(token))) return;
    await api.delete("/v1/tokens/{id}", { path: { id: token.token_id } });
    setNewTokens((all) => all.filter(({ token_id }) => token_id !== token.token_id));
    tokens.reload();
  };
  const row = (token: Token) => [
    token.name,
    age(token.created_at),
    token.expires_at ? age(token.expires_at) : "never",
    <ActionButton label={`Revoke ${token.name}`} run={() => revoke(token)}>
      Revoke
    </ActionButton>,
  ];
  return (
    <Card title="Tokens and browsers">
      <Loaded from={tokens}>
        {(all) => (
          <Table head={["Name", "Created", "Expires", ""]} rows={all.map(row)} empty="No tokens." />
        )}
      </Loaded>
      <Form button="Create token" submit={create} resetOnSuccess>
        <div class="fields">
          <Field label="Token name" name="name" required />
          <Field label="Expires after" name="life" options={[...LIFETIMES, ["", "Never"]]} />
        </div>
      </Form>
      {newTokens.map(({ token_id, name, token }) => (
        <div key={token_id}>
          <p>
            This is the token for <strong>{name}</strong>. It is not shown again.
          </p>
          <Copy text={token ?? ""} label={`the token for ${name}`} />
        </div>
      ))}
      <p class="muted">To sign in a terminal without copying a token, run:</p>
      <Copy text={`berth login ${location.origin}`} label="the command" />
    </Card>
  );
}

function Author() {
  const toRecord = ({ git_identity, email }: User) => ({
    name: git_identity?.name ?? null,
    email: git_identity?.email ?? null,
    account: email,
  });
  const load = () => api.get("/v1/me").then(toRecord);
  const read = (field: FieldReader) => ({ name: field("author"), email: field("address") });
  return (
    <Card title="Commit author">
      <Loaded from={useLoad("author", load)}>
        {(author) => (
          <SettingsForm
            record={author}
            read={read}
            load={load}
            save={(body) => api.patch("/v1/me/git-identity", { body }).then(toRecord)}
            button="Save author"
            done="Saved. New sessions use this author."
          >
            {({ name, email, account }) => (
              <div class="fields">
                <Field label="Your name" name="author" initial={name} required />
                <Field
                  label="Commit email"
                  name="address"
                  initial={email ?? account}
                  required
                  hint="Use an address that your git host account has."
                />
              </div>
            )}
          </SettingsForm>
        )}
      </Loaded>
    </Card>
  );
}

export function Settings() {
  const connections = useGet("/v1/connections");
  const me = useCurrentUser();
  const connect = (field: FieldReader) =>
    api
      .put("/v1/connections/git/{host}", {
        path: { host: field("host").trim() },
        body: { token: field("token").trim() },
      })
      .then(connections.reload);
  const disconnect = (host: string) =>
    api.delete("/v1/connections/git/{host}", { path: { host } }).then(connections.reload);
  const signOut = async () => {
    await api.delete("/v1/tokens/{id}", {
      path: { id: "current" },
      query: { keep_dependents: true },
    });
    localStorage.removeItem(CONSOLE_KEY);
    sessionStorage.clear();
    location.assign("/");
  };
  return (
    <Page
      title="Settings"
      actions={
        <>
          <span class="muted">
            {me.email}, {me.role}
          </span>
          <ActionButton run={signOut}>Sign out</ActionButton>
        </>
      }
    >
      <Loaded from={connections}>
        {(connected) => (
          <>
            <ModelKey connections={connected} onChange={connections.reload} />
            <Card title="Git hosts">
              <Table
                head={["Host", "User name", ""]}
                empty={
                  <>
                    No git hosts. Add a token below. If this server has a GitHub App, you can
                    instead run <code>berth github login</code>.
                  </>
                }
                rows={connected.git_hosts.map((host) => [
                  host,
                  connected.git_usernames[host],
                  <ActionButton label={`Disconnect ${host}`} run={() => disconnect(host)}>
                    Disconnect
                  </ActionButton>,
                ])}
              />
              <Form button="Connect" done="The token is stored." resetOnSuccess submit={connect}>
                <div class="fields">
                  <Field label="Host" name="host" initial="github.com" required />
                  <Field
                    label="Access token"
                    name="token"
                    type="password"
                    required
                    hint="A session can use this token only for its own repositories."
                  />
                </div>
              </Form>
            </Card>
          </>
        )}
      </Loaded>
      <Author />
      <Tokens />
    </Page>
  );
}
