// The team's default environment, and the ceilings on members' own environments.
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import { Card, Loaded } from "../ui/layout";
import { Facts } from "../ui/rows";
import { setting } from "../ui/settings";
import { SettingsForm, useSettingsForm } from "../ui/settings-form";
import { formatSize } from "../ui/units";

const NONE = "No ceiling";

const NETWORKS = {
  none: "None: only repositories and the model",
  trusted: "Trusted: package registries too",
  custom: "Custom: hosts of their choice",
  full: "Full: the whole internet",
};

const settings = {
  default_environment: setting.optional(setting.text),
  "ceilings.network": setting.optional(setting.text),
  "ceilings.denied_hosts": setting.list,
  "ceilings.images": setting.list,
  "ceilings.cpus": setting.optional(setting.number),
  "ceilings.memory_bytes": setting.optional(setting.size),
  "ceilings.disk_bytes": setting.optional(setting.size),
  "ceilings.deny_docker": setting.flag,
};

function CeilingsForm({ team }: { team: Schemas["Team"] }) {
  const environments = useGet("/v1/environments").data ?? [];
  const images = new Set(useGet("/v1/images").data?.map(({ name }) => name));
  const form = useSettingsForm({
    key: "team",
    record: team,
    settings,
    load: () => api.get("/v1/team"),
    save: (body) => api.patch("/v1/team", { body }),
  });
  // The chosen environment may have been created, or unshared, since the list was loaded.
  const shared = environments.filter(({ shared }) => shared).map(({ name }) => name);
  const defaults = [...new Set(["", ...shared, form.values.default_environment])];
  return (
    <SettingsForm form={form} sticky>
      <Card title="Default" description="For users who have not chosen an environment.">
        <SelectField
          label="Default environment"
          hint="Only a shared environment can be the team's default."
          options={defaults.map((value) => ({ value, title: value || "Each user's own" }))}
          {...form.field("default_environment")}
        />
      </Card>
      <Card
        title="Ceilings"
        description="The most that a member's own environment may have. Network ceilings reach running sessions at once."
      >
        <SelectField
          label="Widest network level"
          options={Object.entries({ "": NONE, ...NETWORKS }).map(([value, title]) => ({
            value,
            title,
          }))}
          {...form.field("ceilings.network")}
        />
        <div className="fields">
          <TextField
            label="Denied hosts"
            rows={3}
            code
            hint="One on each line, such as *.example.com"
            {...form.field("ceilings.denied_hosts")}
          />
          <TextField
            label="Allowed images"
            rows={3}
            code
            placeholder="All images"
            hint={`One on each line${images.size > 0 ? `: ${[...images].join(", ")}` : ""}`}
            {...form.field("ceilings.images")}
          />
        </div>
        <div className="fields">
          <TextField label="Maximum CPUs" placeholder={NONE} {...form.field("ceilings.cpus")} />
          <TextField
            label="Maximum memory"
            placeholder={NONE}
            hint="Such as 8 GiB"
            {...form.field("ceilings.memory_bytes")}
          />
          <TextField
            label="Maximum disk"
            placeholder={NONE}
            hint="Such as 50 GiB"
            {...form.field("ceilings.disk_bytes")}
          />
        </div>
        <Checkbox
          label="Forbid Docker"
          hint="With Docker, a container sandbox can use more of the host's kernel."
          {...form.field("ceilings.deny_docker")}
        />
      </Card>
    </SettingsForm>
  );
}

export const Ceilings = () => (
  <Loaded from={useGet("/v1/team")}>{(team) => <CeilingsForm team={team} />}</Loaded>
);

export function CeilingsInForce() {
  const size = (bytes?: number | null) => (bytes ? formatSize(bytes) : NONE);
  return (
    <Card title="Ceilings" description="The most that your own environments may have.">
      <Loaded from={useGet("/v1/team")}>
        {({ default_environment, ceilings }) => (
          <Facts
            facts={{
              "Default environment": default_environment ?? "Your own",
              "Widest network level": ceilings.network ? NETWORKS[ceilings.network] : NONE,
              "Denied hosts": ceilings.denied_hosts.join(", ") || "None",
              "Allowed images": ceilings.images.join(", ") || "All",
              "Maximum CPUs": ceilings.cpus ?? NONE,
              "Maximum memory": size(ceilings.memory_bytes),
              "Maximum disk": size(ceilings.disk_bytes),
              Docker: ceilings.deny_docker ? "Forbidden" : "Allowed",
            }}
          />
        )}
      </Loaded>
    </Card>
  );
}
