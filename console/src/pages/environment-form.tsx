// The form for an environment's settings.
import { useState } from "preact/hooks";
import { api } from "../api/client";
import type { Changes, Environment, Schemas } from "../api/types";
import { GIB, lines } from "../format";
import { useCurrentUser, useGet } from "../hooks";
import { Checkbox, choices, Field, type FieldReader } from "../ui/form";
import { SettingsForm } from "../ui/settings-form";

const BUILT_IN_POOL = "ccpool_default";
const LEVELS: [Schemas["NetworkLevel"], string][] = [
  ["none", "None"],
  ["trusted", "Trusted: package registries and common hosts"],
  ["custom", "Custom: only the allowed hosts"],
  ["full", "Full: any public host"],
];

function Variables({ initial }: { initial: Environment["variables"] }) {
  const [pairs, setPairs] = useState(Object.entries(initial));
  const edit = (index: number, pair: [string, string]) =>
    setPairs(pairs.map((old, other) => (other === index ? pair : old)));
  return (
    <fieldset>
      <legend>Variables</legend>
      <input type="hidden" name="variables" value={JSON.stringify(pairs)} />
      {pairs.map(([name, value], index) => (
        <div class="pair" key={index}>
          <input
            class="code"
            aria-label={`Name of variable ${index + 1}`}
            required
            value={name}
            onInput={(event) => edit(index, [event.currentTarget.value, value])}
          />
          <textarea
            class="code"
            rows={1}
            aria-label={`Value of variable ${index + 1}`}
            value={value}
            onInput={(event) => edit(index, [name, event.currentTarget.value])}
          />
          <button
            type="button"
            aria-label={`Remove ${name}`}
            onClick={() => setPairs(pairs.filter((_, other) => other !== index))}
          >
            Remove
          </button>
        </div>
      ))}
      <div class="row">
        <button type="button" onClick={() => setPairs([...pairs, ["", ""]])}>
          Add a variable
        </button>
        <small>The agent can read variables. Add secrets as credentials instead.</small>
      </div>
    </fieldset>
  );
}

/** Reads the variables from the form. Each one that was removed has the value `null`. */
function readVariables(json: string, old: Environment["variables"]): Record<string, string | null> {
  const pairs = (JSON.parse(json) as [string, string][]).map(
    ([name, value]) => [name.trim(), value] as const,
  );
  const repeated = pairs.find(
    ([name], index) => pairs.findIndex(([first]) => first === name) !== index,
  );
  if (repeated) throw new Error(`The variable ${repeated[0]} is given twice. Keep one of them.`);
  return Object.fromEntries([...Object.keys(old).map((name) => [name, null]), ...pairs]);
}

export function EnvironmentForm({ record, onSaved }: { record: Environment; onSaved: () => void }) {
  const images = useGet("/v1/images").data?.map((image) => image.name);
  const pools = useGet("/v1/code/runners/self-hosted/pools").data;
  const isOwner = useCurrentUser().role === "owner";
  const read = (field: FieldReader, environment: Environment): Changes<Environment> => ({
    network: field("network") as Environment["network"],
    allow: lines(field("allow")),
    include_trusted: !!field("include_trusted"),
    variables: readVariables(field("variables"), environment.variables),
    setup_script: field("setup") || null,
    start_script: field("start") || null,
    cache_key_files: lines(field("keys")),
    image: field("image").trim(),
    agent: field("agent") as Environment["agent"],
    cpus: Number(field("cpus")),
    memory_bytes: Math.round(Number(field("memory")) * GIB),
    pool: field("pool") === BUILT_IN_POOL ? null : field("pool") || environment.pool,
    shared: !!field("shared"),
  });
  const fields = (environment: Environment) => (
    <>
      <Field label="Network" name="network" options={LEVELS} initial={environment.network} />
      <Field
        label="Allowed hosts"
        name="allow"
        rows={3}
        code
        initial={environment.allow.join("\n")}
        hint="One per line, such as api.example.com, *.example.com or db.example.com:5432."
      />
      <Checkbox name="include_trusted" initial={environment.include_trusted}>
        With the custom level, also allow the trusted hosts
      </Checkbox>
      <Variables initial={environment.variables} />
      <Field
        label="Setup script"
        name="setup"
        rows={5}
        code
        initial={environment.setup_script}
        hint="Runs once as root. The result is cached as a snapshot."
      />
      <Field
        label="Cache key files"
        name="keys"
        rows={2}
        code
        initial={environment.cache_key_files.join("\n")}
        hint="Setup runs again when one of these files changes, such as package-lock.json."
      />
      <Field
        label="Start script"
        name="start"
        rows={2}
        code
        initial={environment.start_script}
        hint="Runs each time a sandbox starts. Use it for services such as a database."
      />
      <div class="fields">
        <Field
          label="Image"
          name="image"
          initial={environment.image}
          suggestions={images ?? []}
          required
        />
        <Field
          label="Agent"
          name="agent"
          options={choices("claude", "shell")}
          initial={environment.agent}
        />
        <Field label="CPUs" name="cpus" type="number" initial={environment.cpus} required />
        <Field
          label="Memory in GiB"
          name="memory"
          type="number"
          initial={environment.memory_bytes / GIB}
          required
        />
        {pools && pools.length > 1 && (
          <Field
            label="Pool"
            name="pool"
            options={pools.map((pool) => [pool.pool_id, pool.name])}
            initial={environment.pool ?? BUILT_IN_POOL}
          />
        )}
      </div>
      {isOwner && (
        <Checkbox name="shared" initial={environment.shared}>
          Share with the team
        </Checkbox>
      )}
    </>
  );
  const path = { environment: record.id };
  return (
    <SettingsForm<Environment>
      record={record}
      read={read}
      load={() => api.get("/v1/environments/{environment}", { path })}
      save={(body) => api.patch("/v1/environments/{environment}", { path, body })}
      done="Saved. Network changes apply within seconds, and other changes in new sessions."
      onSaved={onSaved}
    >
      {fields}
    </SettingsForm>
  );
}
