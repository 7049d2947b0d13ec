import { useState } from "preact/hooks";
import { call, request, useLoad, useMe } from "../api";
import { age, GIB, limit, lines } from "../format";
import { SettingsForm } from "../settings-form";
import type { Environment, Token, User } from "../types";
import { Action, Badge, Card, choices, Copy, Field, Form, Loaded, Page, Table } from "../ui";

interface Team {
  default_environment: string | null;
  ceilings: {
    network: string | null;
    denied_hosts: string[];
    images: string[];
    cpus: number | null;
    memory_bytes: number | null;
    disk_bytes: number | null;
  };
}

interface Entry {
  time: string;
  user: string;
  action: string;
  path: string;
  status: number | null;
}

function readTeam(field: (name: string) => string) {
  const bytes = (name: string) => (field(name) ? Math.round(Number(field(name)) * GIB) : null);
  const ceilings = {
    network: field("network") || null,
    denied_hosts: lines(field("denied")),
    images: lines(field("images")),
    cpus: limit(field("cpus")),
    memory_bytes: bytes("memory"),
    disk_bytes: bytes("disk"),
  };
  return { default_environment: field("default") || null, ceilings };
}

function Ceilings({ team: { default_environment, ceilings }, shared }: { team: Team; shared: string[] }) {
  const gib = (bytes: number | null) => bytes && bytes / GIB;
  // The default may have been made after the list was loaded.
  const names = new Set(default_environment ? [...shared, default_environment] : shared);
  return (
    <>
      <div class="fields">
        <Field
          label="Default environment"
          name="default"
          options={[["", "Each user's own"], ...choices(...names)]}
          initial={default_environment}
        />
        <Field
          label="Widest network"
          name="network"
          options={[["", "No ceiling"], ...choices("none", "trusted", "custom", "full")]}
          initial={ceilings.network}
        />
      </div>
      <div class="fields">
        <Field
          label="Denied hosts"
          name="denied"
          rows={3}
          code
          initial={ceilings.denied_hosts.join("\n")}
          hint="One on each line."
        />
        <Field
          label="Allowed images"
          name="images"
          rows={3}
          code
          initial={ceilings.images.join("\n")}
          hint="Any, if this is empty."
        />
      </div>
      <div class="fields">
        <Field label="Most CPUs" name="cpus" type="number" initial={ceilings.cpus} placeholder="No ceiling" />
        <Field
          label="Most memory in GiB"
          name="memory"
          type="number"
          initial={gib(ceilings.memory_bytes)}
          placeholder="No ceiling"
        />
        <Field
          label="Most disk in GiB"
          name="disk"
          type="number"
          initial={gib(ceilings.disk_bytes)}
          placeholder="No ceiling"
        />
      </div>
    </>
  );
}

function Users() {
  const users = useLoad<User[]>("/users");
  const [added, setAdded] = useState<{ email: string; token: string }[]>([]);
  const change = (user: User, body: object) => () => call("PUT", `/users/${user.user_id}`, body).then(users.reload);
  const add = async (field: (name: string) => string) => {
    const email = field("email");
    const { token } = await call<{ token: string }>("POST", "/users", { email, role: field("role") });
    setAdded((earlier) => [{ email, token }, ...earlier]);
    users.reload();
  };
  const me = useMe();
  const replaceTokens = async ({ email }: User) => {
    const { token = "" } = await call<Token>("POST", "/tokens", { name: "replacement", user: email, replace: true });
    setAdded((earlier) => [{ email, token }, ...earlier.filter((one) => one.email !== email)]);
  };
  const row = (user: User, at: number) => {
    const other = user.role === "owner" ? "member" : "owner";
    const ask = user.disabled
      ? undefined
      : `Disable ${user.email}? That ends their tokens, sessions, routines and webhooks, and the pool secrets that they made.`;
    const askRole = `Make ${user.email} ${other === "member" ? "a member? That revokes the pool secrets that they made." : "an owner?"}`;
    return [
      user.email,
      <Badge is={user.disabled ? "disabled" : user.role} />,
      // The first is the server's own account.
      at > 0 && (
        <div class="row">
          <Action ask={askRole} run={change(user, { role: other })}>
            Make {other}
          </Action>
          {!user.disabled && user.user_id !== me.user_id && (
            <Action
              label={`New token for ${user.email}`}
              ask={`Give ${user.email} a new token? That revokes their other tokens and browsers, and the routine tokens and pool secrets made with those.`}
              run={() => replaceTokens(user)}
            >
              New token
            </Action>
          )}
          <Action kind={ask ? "danger" : undefined} ask={ask} run={change(user, { disabled: !user.disabled })}>
            {user.disabled ? "Enable" : "Disable"}
          </Action>
        </div>
      ),
    ];
  };
  return (
    <Card title="Users">
      <Loaded from={users}>
        {(all) => <Table head={["Address", "Role", ""]} rows={all.map(row)} empty="None." />}
      </Loaded>
      <Form button="Add user" submit={add} clears>
        <div class="fields">
          <Field label="Address" name="email" type="email" required />
          <Field label="Role" name="role" options={choices("member", "owner")} />
        </div>
      </Form>
      {added.map(({ email, token }) => (
        <div key={token}>
          <p>
            Give <strong>{email}</strong> this token to sign in with. It is not shown again.
          </p>
          <Copy text={token} label={`the token of ${email}`} />
        </div>
      ))}
    </Card>
  );
}

function Audit() {
  const load = async () =>
    lines(await (await request("/audit?latest=true")).text())
      .slice(0, 15)
      .map((line): Entry => JSON.parse(line));
  const row = (it: Entry) => [
    age(it.time),
    it.user,
    <code>
      {it.action.split(" ")[0]} {it.path}
    </code>,
    it.status ?? "cut off",
  ];
  return (
    <Card title="Latest changes">
      <Loaded from={useLoad("audit", 10, load)}>
        {(all) => <Table head={["When", "Who", "What", "Status"]} rows={all.map(row)} empty="None yet." />}
      </Loaded>
      <p class="muted">The whole log, as JSON lines:</p>
      <Copy text="berth audit > audit.jsonl" label="the command" />
    </Card>
  );
}

export function TeamPage() {
  const team = useLoad<Team>("/team");
  const environments = useLoad<Environment[]>("/environments");
  const isOwner = useMe().role === "owner";
  return (
    <Page title="Team">
      {isOwner && <Users />}
      <Card title="Defaults and ceilings">
        <p class="muted">Ceilings hold for a member's own environments. Only an owner can change them.</p>
        <Loaded from={environments}>
          {(all) => (
            <Loaded from={team}>
              {(it) => (
                <fieldset disabled={!isOwner}>
                  <SettingsForm path="/team" record={it} read={readTeam} done="Saved.">
                    {(shown) => (
                      <Ceilings team={shown} shared={all.filter((one) => one.shared).map((one) => one.name)} />
                    )}
                  </SettingsForm>
                </fieldset>
              )}
            </Loaded>
          )}
        </Loaded>
      </Card>
      {isOwner && <Audit />}
    </Page>
  );
}
