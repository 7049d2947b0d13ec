import { useState } from "preact/hooks";
import { Link, useLocation } from "wouter-preact";
import { call, get, useLoad, useMe } from "../api";
import { age, GIB, lines, size } from "../format";
import { SettingsForm } from "../settings-form";
import type { Environment, EnvironmentDetail, Network, Pool } from "../types";
import { Action, Badge, Card, choices, Field, Form, Loaded, Page, Table, Tick } from "../ui";

const BUILT_IN_POOL = "ccpool_default";
const LEVELS: [Network, string][] = [
  ["none", "None"],
  ["trusted", "Trusted: package registries and common hosts"],
  ["custom", "Custom: only the allowed hosts"],
  ["full", "Full: any public host"],
];

export function Environments() {
  const environments = useLoad<Environment[]>("/environments");
  const archived = useLoad<Environment[]>("/environments?archived=true").data ?? [];
  const [, navigate] = useLocation();
  const create = async (field: (name: string) => string) =>
    navigate(`/environments/${(await call<Environment>("POST", "/environments", { name: field("name").trim() })).id}`);
  const row = (it: Environment) => [
    <Link href={`/environments/${it.id}`}>{it.name}</Link>,
    it.network,
    it.image,
    <>
      {it.default && <Badge is="default" />} {it.shared && <Badge is="shared" />}
    </>,
  ];
  return (
    <Page title="Environments">
      <Loaded from={environments}>
        {(all) => (
          <Table head={["Name", "Network", "Image", "Use"]} rows={all.map(row)} empty="None yet. Create one below." />
        )}
      </Loaded>
      <Card title="New environment">
        <Form button="Create" submit={create}>
          <Field label="Name" name="name" required />
        </Form>
      </Card>
      {archived.length > 0 && (
        <Card title="Archived">
          <Table head={["Name", "Network", "Image", "Use"]} rows={archived.map(row)} empty="None." />
        </Card>
      )}
    </Page>
  );
}

function Variables({ initial }: { initial: Environment["variables"] }) {
  const [pairs, set] = useState(Object.entries(initial));
  const edit = (at: number, pair: [string, string]) => set(pairs.map((old, index) => (index === at ? pair : old)));
  return (
    <fieldset>
      <legend>Variables</legend>
      <input type="hidden" name="variables" value={JSON.stringify(pairs)} />
      {pairs.map(([name, value], at) => (
        <div class="pair" key={at}>
          <input
            class="code"
            aria-label={`Name of variable ${at + 1}`}
            required
            value={name}
            onInput={(event) => edit(at, [event.currentTarget.value, value])}
          />
          <textarea
            class="code"
            rows={1}
            aria-label={`Value of variable ${at + 1}`}
            value={value}
            onInput={(event) => edit(at, [name, event.currentTarget.value])}
          />
          <button
            type="button"
            aria-label={`Remove ${name}`}
            onClick={() => set(pairs.filter((_, index) => index !== at))}
          >
            Remove
          </button>
        </div>
      ))}
      <div class="row">
        <button type="button" onClick={() => set([...pairs, ["", ""]])}>
          Add a variable
        </button>
        <small>The agent can read these. Put keys in credentials.</small>
      </div>
    </fieldset>
  );
}

/** With `null` for each that was removed. */
function readVariables(json: string, old: Environment["variables"]): Record<string, string | null> {
  const pairs = (JSON.parse(json) as [string, string][]).map(([name, value]) => [name.trim(), value] as const);
  const repeated = pairs.find(([name], at) => pairs.findIndex(([other]) => other === name) !== at);
  if (repeated) throw new Error(`The variable ${repeated[0]} is given twice. Keep one of them.`);
  return Object.fromEntries([...Object.keys(old).map((name) => [name, null]), ...pairs]);
}

function Configuration({ record, saved }: { record: Environment; saved: () => void }) {
  const images = useLoad<{ name: string }[]>("/images").data?.map((image) => image.name);
  const pools = useLoad<Pool[]>("/code/runners/self-hosted/pools").data;
  const isOwner = useMe().role === "owner";
  const read = (field: (name: string) => string, it: Environment) => ({
    network: field("network") as Network,
    allow: lines(field("allow")),
    include_trusted: !!field("include_trusted"),
    variables: readVariables(field("variables"), it.variables),
    setup_script: field("setup") || null,
    start_script: field("start") || null,
    cache_key_files: lines(field("keys")),
    image: field("image").trim(),
    agent: field("agent") as Environment["agent"],
    cpus: Number(field("cpus")),
    memory_bytes: Math.round(Number(field("memory")) * GIB),
    pool: field("pool") === BUILT_IN_POOL ? null : field("pool") || it.pool,
    shared: !!field("shared"),
  });
  const fields = (it: Environment) => (
    <>
      <Field label="Network" name="network" options={LEVELS} initial={it.network} />
      <Field
        label="Allowed hosts"
        name="allow"
        rows={3}
        code
        initial={it.allow.join("\n")}
        hint="One on each line, such as api.example.com, *.example.com or db.example.com:5432."
      />
      <Tick name="include_trusted" initial={it.include_trusted}>
        With custom, allow the trusted hosts too
      </Tick>
      <Variables initial={it.variables} />
      <Field
        label="Setup script"
        name="setup"
        rows={5}
        code
        initial={it.setup_script}
        hint="It runs once as root, and its files are kept as a snapshot."
      />
      <Field
        label="Cache key files"
        name="keys"
        rows={2}
        code
        initial={it.cache_key_files.join("\n")}
        hint="Setup runs again when one of these changes, such as package-lock.json."
      />
      <Field
        label="Start script"
        name="start"
        rows={2}
        code
        initial={it.start_script}
        hint="It runs at every start, for services such as a database."
      />
      <div class="fields">
        <Field label="Image" name="image" initial={it.image} suggestions={images ?? []} required />
        <Field label="Agent" name="agent" options={choices("claude", "shell")} initial={it.agent} />
        <Field label="CPUs" name="cpus" type="number" initial={it.cpus} required />
        <Field label="Memory in GiB" name="memory" type="number" initial={it.memory_bytes / GIB} required />
        {pools && pools.length > 1 && (
          <Field
            label="Pool"
            name="pool"
            options={pools.map((pool) => [pool.pool_id, pool.name])}
            initial={it.pool ?? BUILT_IN_POOL}
          />
        )}
      </div>
      {isOwner && (
        <Tick name="shared" initial={it.shared}>
          Share it with the team
        </Tick>
      )}
    </>
  );
  const done = "Saved. The network follows within seconds, and the rest in new sessions.";
  return (
    <SettingsForm path={`/environments/${record.id}`} record={record} read={read} done={done} saved={saved}>
      {fields}
    </SettingsForm>
  );
}

function archiveQuestion({
  name,
  default: isDefault,
  used_by: { routines, other_users_routines },
}: EnvironmentDetail): string {
  const all = [...routines, ...(other_users_routines ? [`${other_users_routines} of other users`] : [])];
  const affected = all.length > 0 ? ` These routines will fail until they are moved: ${all.join(", ")}.` : "";
  const fallback = isDefault ? " It is your default, so another takes its place, which may have a wider network." : "";
  return `Archive ${name}? No new session can start in it until it is unarchived.${fallback}${affected}`;
}

export function EnvironmentPage({ id }: { id: string }) {
  const path = `/environments/${id}`;
  const environment = useLoad<EnvironmentDetail>(path);
  const [, navigate] = useLocation();
  const isOwner = useMe().role === "owner";
  const act = (method: string, route: string) => () => call(method, path + route).then(environment.reload);
  const archive = async () => {
    // A routine may have been added since the page loaded.
    if (!confirm(archiveQuestion(await get<EnvironmentDetail>(path)))) return;
    await call("POST", `${path}/archive`);
    navigate("/environments");
  };
  const addCredential = (field: (name: string) => string) => {
    const [name, header, prefix, secret] = ["name", "header", "prefix", "secret"].map((name) => field(name).trim());
    const hosts = field("hosts")
      .split(/[\s,]+/)
      .filter(Boolean);
    return call("POST", `${path}/credentials?replace=${!!field("replace")}`, {
      name,
      kind: "header",
      hosts,
      header,
      prefix,
      secret,
      setup: !!field("setup"),
    }).then(environment.reload, (error: Error) => {
      throw new Error(error.message.replace("ask to replace it (--replace)", "tick the box that replaces it"));
    });
  };
  return (
    <Loaded from={environment}>
      {(it) => {
        const mayEdit = !it.archived && (isOwner || !it.shared);
        const actions = (
          <>
            {it.default ? (
              <Badge is="default">your default</Badge>
            ) : (
              !it.archived && <Action run={act("POST", "/use")}>Make it my default</Action>
            )}
            {it.archived && (isOwner || !it.shared) && <Action run={act("POST", "/unarchive")}>Unarchive</Action>}
            {mayEdit && (
              <Action kind="danger" run={archive}>
                Archive
              </Action>
            )}
          </>
        );
        return (
          <Page title={it.name} actions={actions}>
            <Card title="Configuration">
              {!mayEdit && (
                <p class="muted">{it.archived ? "It is archived." : "It is shared, so only an owner can change it."}</p>
              )}
              <fieldset disabled={!mayEdit}>
                <Configuration record={it} saved={environment.reload} />
              </fieldset>
            </Card>
            <Card title="Credentials">
              <Table
                head={["Name", "Hosts", "Kind", ""]}
                empty="None. The proxy adds a credential to requests after they have left the sandbox."
                rows={it.credentials.map(({ name, hosts, kind, setup }) => [
                  name,
                  hosts.join(", "),
                  setup ? `${kind}, in setup too` : kind,
                  mayEdit && (
                    <Action
                      label={`Remove ${name}`}
                      ask={`Remove ${name}?`}
                      run={act("DELETE", `/credentials/${encodeURIComponent(name)}`)}
                    >
                      Remove
                    </Action>
                  ),
                ])}
              />
              {mayEdit && (
                <Form
                  button="Add credential"
                  submit={addCredential}
                  clears
                  beside={
                    <>
                      <Tick name="setup">Give it to setup too</Tick>
                      {it.credentials.length > 0 && <Tick name="replace">Replace the one with this name</Tick>}
                    </>
                  }
                >
                  <div class="fields">
                    <Field label="Name" name="name" required />
                    <Field label="Hosts" name="hosts" placeholder="api.example.com" required />
                    <Field label="Header" name="header" initial="Authorization" required />
                    <Field label="Prefix" name="prefix" initial="Bearer" />
                  </div>
                  <Field
                    label="Secret"
                    name="secret"
                    type="password"
                    required
                    hint="It is never shown again. For Basic, OAuth and AWS keys, use berth credential add."
                  />
                </Form>
              )}
            </Card>
            <Card title="Snapshots">
              <Table
                head={["Built", "Size"]}
                rows={it.snapshots.map((snapshot) => [age(snapshot.created_at), size(snapshot.bytes)])}
                empty="None. The next session that has a repository or a setup script builds one."
              />
              {mayEdit && it.snapshots.length > 0 && (
                <Action run={act("POST", "/rebuild")}>Rebuild at the next start</Action>
              )}
            </Card>
          </Page>
        );
      }}
    </Loaded>
  );
}
