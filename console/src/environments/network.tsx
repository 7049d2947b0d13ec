// What a session may reach, and the hosts that it was refused.
import { useId, useState } from "react";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { ActionButton, Button } from "../ui/button";
import { confirm } from "../ui/confirm";
import { ErrorText } from "../ui/error";
import { Checkbox, TextField } from "../ui/fields";
import { Card, Loaded } from "../ui/layout";
import { Fold } from "../ui/sections";
import { Table } from "../ui/table";
import { Lowered } from "./ceiling";
import { type Level, LEVELS, type TabProps } from "./settings";

function LevelField({ environment, form }: TabProps) {
  const { value, onChange, error } = form.field("network");
  const id = useId();
  const levels = Object.keys(LEVELS) as Level[];
  const widest = environment.effective?.ceilings.network ?? "full";
  const saved = LEVELS[environment.network].title;
  return (
    <div className="field" role="radiogroup" aria-label="Network level" aria-describedby={id}>
      <div className="environment-levels">
        {levels.slice(0, levels.indexOf(widest) + 1).map((level) => (
          <label key={level}>
            <input
              type="radio"
              name="network"
              aria-label={LEVELS[level].title}
              aria-describedby={id + level}
              checked={level === value}
              onChange={() => onChange(level)}
            />
            <strong>{LEVELS[level].title}</strong>
            <small id={id + level}>{LEVELS[level].description}</small>
          </label>
        ))}
      </div>
      <div id={id} className="field-notes">
        {error && (
          <div className="field-error" role="alert">
            <ErrorText error={error} />
          </div>
        )}
        {widest !== "full" && (
          <small>
            {environment.effective?.reasons.network ? (
              <Lowered environment={environment} name="network" saved={saved} />
            ) : (
              `The team allows no wider level than ${LEVELS[widest].title}.`
            )}
          </small>
        )}
      </div>
    </div>
  );
}

function HostsField({ environment, form }: TabProps) {
  const { effective, allow } = environment;
  const applied = new Set(effective?.allow);
  const blocked = effective && allow.filter((host) => !applied.has(host)).join(", ");
  const denied = effective?.ceilings.denied_hosts.join(", ");
  const notes = (
    <>
      {denied && `The team denies ${denied}. `}
      {blocked && <Lowered environment={environment} name="allow" saved={blocked} />}
    </>
  );
  if (form.refused !== "allow") {
    if (effective?.allows_custom_hosts === false) {
      return <small>{blocked ? notes : "The team does not let members allow hosts."}</small>;
    }
    if (form.values.network === "none") {
      const sentence = `Saved, and blocked at this level: ${allow.join(", ")}.`;
      return allow.length > 0 && <small>{sentence}</small>;
    }
  }
  return (
    <TextField
      {...form.field("allow")}
      label="Allowed hosts"
      rows={4}
      code
      hint={
        <>
          One on each line, such as api.example.com, *.example.com or db.example.com:5432. {notes}
        </>
      }
    />
  );
}

function TrustedHosts({ trusted }: { trusted: Schemas["TrustedHosts"] }) {
  const parts = [
    ["Package registries of the images", trusted.registries],
    ["Added by the operator", trusted.operator],
    ["Built in", trusted.built_in],
  ] as const;
  const count = parts.reduce((sum, [, hosts]) => sum + hosts.length, 0);
  return (
    <Fold title={`The ${count} trusted hosts`}>
      {parts.map(
        ([title, hosts]) =>
          hosts.length > 0 && (
            <div key={title}>
              <strong>{title}</strong>
              <ul className="environment-hosts code">
                {hosts.map((host) => (
                  <li key={host}>{host}</li>
                ))}
              </ul>
            </div>
          ),
      )}
    </Fold>
  );
}

export function NetworkTab(props: TabProps) {
  const { environment, form } = props;
  const { network, inspect, allow_model_fetch } = form.values;
  const ceilings = environment.effective?.ceilings;
  const mayFetch = (ceilings?.network ?? "full") === "full" && !ceilings?.denied_hosts.length;
  return (
    <>
      <LevelField {...props} />
      <HostsField {...props} />
      {network === "custom" && (
        <Checkbox {...form.field("include_trusted")} label="Allow the trusted hosts too" />
      )}
      {environment.trusted && <TrustedHosts trusted={environment.trusted} />}
      <Fold title="Inspection and web fetch" startsOpen={inspect === "all" || allow_model_fetch}>
        <Checkbox
          {...form.field("inspect")}
          value={inspect === "all"}
          onChange={(isAll) => form.set("inspect", isAll ? "all" : "needed")}
          label="Inspect all TLS connections"
          hint="Otherwise the proxy decrypts only what it needs to, to add a credential or check a request."
        />
        {mayFetch || form.refused === "allow_model_fetch" ? (
          <Checkbox
            {...form.field("allow_model_fetch")}
            {...(network === "full" && { value: true, disabled: true })}
            label="Let the model's servers fetch web pages"
            hint="They can reach any host, whatever is allowed here. The level Full always permits it."
          />
        ) : (
          <small>The team does not let the model's servers fetch web pages.</small>
        )}
      </Fold>
    </>
  );
}

const FIRST_REFUSED = 10;

export function RefusedHosts({ environment }: TabProps) {
  const path = { environment: environment.id };
  const refused = useGet("/v1/environments/{environment}/refused", { path, refreshSecs: 10 });
  const [showsAll, setShowsAll] = useState(false);
  const allow = async (host: string) => {
    const current = await api.get("/v1/environments/{environment}", { path });
    const others = current.allow.filter((other) => other !== host);
    const isClosed = current.network === "none";
    const question = {
      title: `Allow ${host}?`,
      body: `The network level becomes Custom, which also allows: ${others.join(", ")}.`,
      action: "Allow",
      isDestructive: false,
    };
    if (isClosed && others.length > 0 && !(await confirm(question))) return;
    const opening = { network: "custom", include_trusted: false, expected: { network: "none" } };
    const body = { add: { allow: [host] }, ...(isClosed && opening) };
    await api.patch("/v1/environments/{environment}", { path, body });
  };
  const button = ({ host, can_allow }: Schemas["RefusedHost"]) =>
    can_allow && (
      <ActionButton small label={`Allow ${host}`} run={() => allow(host)}>
        Allow
      </ActionButton>
    );
  const description = refused.data?.length
    ? "Your sessions could not reach these. Allow only the hosts that you expect."
    : "None. A host that your sessions cannot reach is listed here.";
  return (
    <Card title="Refused hosts" description={refused.data && description}>
      <Loaded from={refused}>
        {(all) => (
          <>
            <Table
              columns={[
                { title: "Host", cell: ({ host }) => <code>{host}</code> },
                { title: "Refusals", numeric: true, cell: ({ count }) => count },
                all.some((it) => it.can_allow) && { title: "", cell: button },
              ]}
              rows={showsAll ? all : all.slice(0, FIRST_REFUSED)}
              rowKey={({ host }) => host}
              empty={null}
            />
            {!showsAll && all.length > FIRST_REFUSED && (
              <Button kind="ghost" onClick={() => setShowsAll(true)}>
                Show all {all.length}
              </Button>
            )}
          </>
        )}
      </Loaded>
    </Card>
  );
}
