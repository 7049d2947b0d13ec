// An environment's name, its sandboxes' limits, and who may use it.
import { AgentField } from "../agent-field";
import { useGet } from "../api/queries";
import { ConnectorsField } from "../connectors/field";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import { Fold } from "../ui/sections";
import { formatSize } from "../ui/units";
import { useCurrentUser } from "../user";
import { dependents } from "./actions";
import { Lowered } from "./ceiling";
import { usePools } from "./images";
import type { TabProps } from "./settings";

function Resources({ environment, form }: TabProps) {
  const hint = (name: "cpus" | "memory_bytes" | "disk_bytes", example: string) => {
    const format = name === "cpus" ? String : formatSize;
    const [ceiling, saved] = [environment.effective?.ceilings[name], environment[name]];
    if (!ceiling) return example;
    return (
      <>
        The team allows up to {format(ceiling)}.{" "}
        {saved && <Lowered environment={environment} name={name} saved={format(saved)} />}
      </>
    );
  };
  const disk = environment.default_disk_bytes;
  return (
    <div className="fields">
      <TextField
        {...form.field("cpus")}
        label="CPUs"
        inputMode="decimal"
        hint={hint("cpus", "Such as 2 or 0.5.")}
      />
      <TextField
        {...form.field("memory_bytes")}
        label="Memory"
        hint={hint("memory_bytes", "Such as 4 GiB or 1500 MB.")}
      />
      <TextField
        {...form.field("disk_bytes")}
        label="Disk"
        placeholder={disk ? formatSize(disk) : undefined}
        hint={hint("disk_bytes", "If empty, a third of the runner's disk, up to 100 GiB.")}
      />
    </div>
  );
}

function Sharing({ environment, form }: TabProps) {
  const teamDefault = useGet("/v1/team").data?.default_environment;
  const isUnsharing = environment.shared && !form.values.shared;
  const warning = isUnsharing && dependents(environment, teamDefault, false).join(" ");
  return (
    <Checkbox
      {...form.field("shared")}
      label="Share with the team"
      hint={
        warning ? (
          <span className="environment-lowered">{warning}</span>
        ) : (
          "Every user can start sessions in it, with its variables and credentials."
        )
      }
    />
  );
}

export function GeneralTab(props: TabProps) {
  const { form } = props;
  const { push_branches, clone_depth, commit_trailer, pool } = form.values;
  const pools = usePools().map(({ pool_id, name, isolation }) => ({
    value: pool_id,
    title: `${name} (${isolation})`,
  }));
  if (pools.length > 0 && !pools.some(({ value }) => value === pool)) {
    pools.push({ value: pool, title: "A deleted pool" });
  }
  const isOwner = useCurrentUser().role === "owner";
  return (
    <>
      <div className="fields">
        <TextField {...form.field("name")} label="Name" />
        <AgentField {...form.field("agent")} />
        <TextField
          {...form.field("idle_timeout_secs")}
          label="Suspend when idle for"
          placeholder="30m"
        />
      </div>
      <Resources {...props} />
      {(pools.length > 1 || form.refused === "pool") && (
        <div className="environment-narrow">
          <SelectField {...form.field("pool")} label="Pool" options={pools} />
        </div>
      )}
      <ConnectorsField
        {...form.field("connectors")}
        hint="Each user's own connectors of these names are used."
      />
      {isOwner && <Sharing {...props} />}
      <Fold title="Git" startsOpen={!!push_branches || !!clone_depth || !commit_trailer}>
        <div className="fields">
          <TextField
            {...form.field("push_branches")}
            label="Other branches that sessions may push"
            rows={2}
            code
            placeholder="fix/*"
            hint="One pattern on each line. * matches any characters."
          />
          <TextField
            {...form.field("clone_depth")}
            label="Clone depth"
            inputMode="numeric"
            placeholder="The whole history"
            hint="The commits to clone of each branch, for a very large repository."
          />
        </div>
        <Checkbox
          {...form.field("commit_trailer")}
          label="End each commit message with a link to its session"
        />
      </Fold>
    </>
  );
}
