// The team page: users, the limits on their environments, and the audit log.
import { useState } from "preact/hooks";
import { api } from "../api/client";
import type { Changes, Schemas, User } from "../api/types";
import { age, GIB, lines, parseLimit } from "../format";
import { useCurrentUser, useGet, useLoad } from "../hooks";
import { Copy } from "../ui/copy";
import { ActionButton, choices, Field, type FieldReader, Form } from "../ui/form";
import { Badge, Card, Loaded, Page, Table } from "../ui/layout";
import { SettingsForm } from "../ui/settings-form";

type Team = Schemas["Team"];
type AuditEntry = Schemas["AuditEntry"];

function readTeam(field: FieldReader): Changes<Team> {
  const bytes = (name: string) => (field(name) ? Math.round(Number(field(name)) * GIB) : null);
  return {
    default_environment: field("default") || null,
    ceilings: {
      network: (field("network") as Schemas["NetworkLevel"]) || null,
      denied_hosts: lines(field("denied")),
      images: lines(field("images")),
      cpus: parseLimit(field("cpus")),
      memory_bytes: bytes("memory"),
      disk_bytes: bytes("disk"),
    },
  };
}

function Ceilings({
  team: { default_environment, ceilings },
  shared,
}: {
  team: Team;
  shared: string[];
}) {
  const gib = (bytes: number | null) => bytes && bytes / GIB;
  // The default environment may have been created after the list was loaded.
  const names = new Set(default_environment ? [...shared, default_environment] : shared);
  return (
    <>
      <div class="fields">
        <Field
          label="Default environment"
          name="default"
          options={[["", "None: each user has their own"], ...choices(...names)]}
          initial={default_environment}
        />
        <Field
          label="Widest network level"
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
          hint="One per line."
        />
        <Field
          label="Allowed images"
          name="images"
          rows={3}
          code
          initial={ceilings.images.join("\n")}
          hint="One per line. Leave empty to allow all images."
        />
      </div>
      <div class="fields">
        <Field
          label="Maximum CPUs"
          name="cpus"
          type="number"
          initial={ceilings.cpus}
          placeholder="No ceiling"
        />
        <Field
          label="Maximum memory in GiB"
          name="memory"
          type="number"
          initial={gib(ceilings.memory_bytes)}
          placeholder="No ceiling"
        />
        <Field
          label="Maximum disk in GiB"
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
  const users = useGet("/v1/users");
  const [added, setAdded] = useState<{ email: string; token: string }[]>([]);
  const change = (user: User, body: Schemas["UserChange"]) => () =>
    api.put("/v1/users/{user}", { path: { user: user.user_id }, body }).then(users.reload);
  const add = async (field: FieldReader) => {
    const email = field("email");
    const { token } = await api.post("/v1/users", {
      body: { email, role: field("role") as User["role"] },
    });
    setAdded((earlier) => [{ email, token }, ...earlier]);
    users.reload();
  };
  const me = useCurrentUser();
  const replaceTokens = async ({ email }: User) => {
    const { token } = await api.post("/v1/tokens", {
      body: { name: "replacement", user: email, replace: true },
    });
    setAdded((earlier) => [
      { email, token: token! },
      ...earlier.filter((one) => one.email !== email),
    ]);
  };
  const row = (user: User, index: number) => {
    const other = user.role === "owner" ? "member" : "owner";
    const disableQuestion =
      `Disable ${user.email}? This revokes their tokens and the pool secrets that they ` +
      "created, and stops their sessions, routines and webhooks.";
    const roleQuestion =
      other === "member"
        ? `Make ${user.email} a member? This revokes the pool secrets that they created.`
        : `Make ${user.email} an owner?`;
    const tokenQuestion =
      `Give ${user.email} a new token? This revokes their other tokens and browser sign-ins, ` +
      "and the routine tokens and pool secrets that were created with those.";
    return [
      user.email,
      <Badge status={user.disabled ? "disabled" : user.role} />,
      // The first user is the server's built-in owner.
      index > 0 && (
        <div class="row">
          <ActionButton confirmation={roleQuestion} run={change(user, { role: other })}>
            Make {other}
          </ActionButton>
          {!user.disabled && user.user_id !== me.user_id && (
            <ActionButton
              label={`New token for ${user.email}`}
              confirmation={tokenQuestion}
              run={() => replaceTokens(user)}
            >
              New token
            </ActionButton>
          )}
          <ActionButton
            kind={user.disabled ? undefined : "danger"}
            confirmation={user.disabled ? undefined : disableQuestion}
            run={change(user, { disabled: !user.disabled })}
          >
            {user.disabled ? "Enable" : "Disable"}
          </ActionButton>
        </div>
      ),
    ];
  };
  return (
    <Card title="Users">
      <Loaded from={users}>
        {(all) => <Table head={["Email", "Role", ""]} rows={all.map(row)} empty="No users." />}
      </Loaded>
      <Form button="Add user" submit={add} resetOnSuccess>
        <div class="fields">
          <Field label="Email" name="email" type="email" required />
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
    lines(await (await api.getRaw("/v1/audit", { query: { latest: true } })).text())
      .slice(0, 15)
      .map((line): AuditEntry => JSON.parse(line));
  const row = (entry: AuditEntry) => [
    age(entry.time),
    entry.user,
    <code>
      {entry.action.split(" ")[0]} {entry.path}
    </code>,
    entry.status ?? "cut off",
  ];
  return (
    <Card title="Latest changes">
      <Loaded from={useLoad("audit", load, 10)}>
        {(all) => (
          <Table
            head={["When", "Who", "What", "Status"]}
            rows={all.map(row)}
            empty="No changes yet."
          />
        )}
      </Loaded>
      <p class="muted">To export the whole audit log as JSON lines, run:</p>
      <Copy text="berth audit > audit.jsonl" label="the command" />
    </Card>
  );
}

export function TeamPage() {
  const team = useGet("/v1/team");
  const environments = useGet("/v1/environments");
  const isOwner = useCurrentUser().role === "owner";
  return (
    <Page title="Team">
      {isOwner && <Users />}
      <Card title="Defaults and ceilings">
        <p class="muted">
          Ceilings are upper limits on members' own environments. Only an owner can change them.
        </p>
        <Loaded from={environments}>
          {(all) => (
            <Loaded from={team}>
              {(record) => (
                <fieldset disabled={!isOwner}>
                  <SettingsForm
                    record={record}
                    read={readTeam}
                    load={() => api.get("/v1/team")}
                    save={(body) => api.patch("/v1/team", { body })}
                    done="Saved."
                  >
                    {(shown) => (
                      <Ceilings
                        team={shown}
                        shared={all.filter(({ shared }) => shared).map(({ name }) => name)}
                      />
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
