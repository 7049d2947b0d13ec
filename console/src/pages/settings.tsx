import { useState } from "preact/hooks";
import { call, get, KEY, useLoad, useMe } from "../api";
import { age } from "../format";
import { SettingsForm } from "../settings-form";
import type { Connections, Token, User } from "../types";
import { Action, Card, Copy, Field, Form, Loaded, Page, Table } from "../ui";
import { ModelKey } from "./model-key";

const LIVES = [30, 90, 365].map((days) => [String(days * 86_400), `${days} days`] as const);

const DEPENDENTS: Record<string, (name: string) => string> = {
  api: (name) => `the token ${name}`,
  browser: () => "a signed-in browser",
  link: () => "an unused sign-in link",
  routine_token: (name) => `the token of the routine ${name}`,
  pool_secret: (name) => `a secret of the pool ${name}`,
};

/** The end of the question before a token is revoked. */
async function alsoRevoked(token: Token): Promise<string> {
  const dependents = await get<{ kind: string; name: string }[]>(`/tokens/${token.token_id}/dependents`);
  const lines = dependents.map(({ kind, name }) => `\n- ${DEPENDENTS[kind]?.(name) ?? name}`);
  return lines.length ? `\n\nThese were made with it, and are revoked too:${lines.join("")}` : "";
}

function Tokens() {
  const tokens = useLoad<Token[]>("/tokens");
  const [made, setMade] = useState<Token[]>([]);
  const create = (field: (name: string) => string) =>
    call<Token>("POST", "/tokens", { name: field("name").trim(), expires_in_secs: Number(field("life")) || null })
      .then((token) => setMade((earlier) => [token, ...earlier]))
      .then(tokens.reload);
  const row = (it: Token) => [
    it.name,
    age(it.created_at),
    it.expires_at ? age(it.expires_at) : "never",
    <Action
      label={`Revoke ${it.name}`}
      run={async () =>
        confirm(`Revoke ${it.name}?${await alsoRevoked(it)}`) &&
        call("DELETE", `/tokens/${it.token_id}`)
          .then(() => setMade((all) => all.filter((one) => one.token_id !== it.token_id)))
          .then(tokens.reload)
      }
    >
      Revoke
    </Action>,
  ];
  return (
    <Card title="Tokens and browsers">
      <Loaded from={tokens}>
        {(all) => <Table head={["Name", "Made", "Expires", ""]} rows={all.map(row)} empty="None." />}
      </Loaded>
      <Form button="Make a token" submit={create} clears>
        <div class="fields">
          <Field label="What it is for" name="name" required />
          <Field label="It lasts" name="life" options={[...LIVES, ["", "For ever"]]} />
        </div>
      </Form>
      {made.map(({ token_id, name, token }) => (
        <div key={token_id}>
          <p>
            This is the token for <strong>{name}</strong>. It is not shown again.
          </p>
          <Copy text={token ?? ""} label={`the token for ${name}`} />
        </div>
      ))}
      <p class="muted">A terminal needs no token to be copied:</p>
      <Copy text={`berth login ${location.origin}`} label="the command" />
    </Card>
  );
}

function Author() {
  const load = async () => {
    const { git_identity, email } = await get<User>("/me");
    return { name: null, email: null, ...git_identity, account: email };
  };
  const read = (field: (name: string) => string) => ({ name: field("author"), email: field("address") });
  return (
    <Card title="Commit author">
      <Loaded from={useLoad("author", 0, load)}>
        {(author) => (
          <SettingsForm
            path="/me/git-identity"
            record={author}
            read={read}
            load={load}
            button="Save author"
            done="Saved. New sessions use it."
          >
            {({ name, email, account }) => (
              <div class="fields">
                <Field label="Your name" name="author" initial={name} required />
                <Field
                  label="Commit address"
                  name="address"
                  initial={email ?? account}
                  required
                  hint="Use one that your git host knows."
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
  const connections = useLoad<Connections>("/connections");
  const me = useMe();
  const put = (route: string, body: unknown) => call("PUT", `/connections/${route}`, body).then(connections.reload);
  const remove = (route: string) => () => call("DELETE", `/connections/${route}`).then(connections.reload);
  const signOut = async () => {
    await call("DELETE", "/tokens/current?keep_dependents=true");
    localStorage.removeItem(KEY);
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
          <Action run={signOut}>Sign out</Action>
        </>
      }
    >
      <Loaded from={connections}>
        {(it) => (
          <>
            <ModelKey connections={it} changed={connections.reload} />
            <Card title="Git hosts">
              <Table
                head={["Host", "User name", ""]}
                empty={
                  <>
                    None. Add a token, or with a GitHub App run <code>berth github login</code>.
                  </>
                }
                rows={it.git_hosts.map((host) => [
                  host,
                  it.git_usernames[host],
                  <Action label={`Disconnect ${host}`} run={remove(`git/${encodeURIComponent(host)}`)}>
                    Disconnect
                  </Action>,
                ])}
              />
              <Form
                button="Connect"
                done="The token is stored."
                clears
                submit={(field) =>
                  put(`git/${encodeURIComponent(field("host").trim())}`, { token: field("token").trim() })
                }
              >
                <div class="fields">
                  <Field label="Host" name="host" initial="github.com" required />
                  <Field
                    label="Access token"
                    name="token"
                    type="password"
                    required
                    hint="A session uses it only for its own repositories."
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
