// What each run does, and where.
import { useGet } from "../api/queries";
import { AGENTS } from "../environments/general";
import { BranchField } from "../repository-fields";
import { MODELS, MODES, modeValue } from "../session/conversation/choices";
import { SelectField, TextField } from "../ui/fields";
import { Card } from "../ui/layout";
import { Fold } from "../ui/sections";
import type { SectionProps } from "./settings";

const PERMISSION_MODES = [
  { value: "", title: "The default" },
  ...MODES.map(({ value, title }) => ({ value, title })),
];

function EnvironmentField({ form, routine }: SectionProps) {
  const environments = useGet("/v1/environments").data;
  const options = (environments ?? []).map(({ id, name }) => ({ value: id, title: name }));
  const chosen = form.values.environment;
  if (!options.some(({ value }) => value === chosen)) {
    const name = chosen === routine?.environment_id ? routine.environment : "An environment";
    options.unshift({ value: chosen, title: `${name}${environments ? " (not available)" : ""}` });
  }
  return <SelectField {...form.field("environment")} label="Environment" options={options} />;
}

export function TaskSection(props: SectionProps) {
  const { form } = props;
  const { agent, model, permission_mode, allowed_tools } = form.values;
  return (
    <Card title="Task">
      <div className="fields">
        <TextField {...form.field("name")} label="Name" placeholder="Nightly triage" required />
        <EnvironmentField {...props} />
      </div>
      <TextField {...form.field("prompt")} label="Prompt" rows={4} required />
      <div className="fields">
        <TextField
          {...form.field("repositories")}
          label="Repositories"
          rows={1}
          code
          placeholder="acme/app"
          hint="One on each line, as owner/name or a URL."
        />
        <BranchField
 repository={form.field("repositories").value.trim().split("\n")[0] ?? ""}
          {...form.field("ref")}
          label="Start from"
          placeholder="The default branch"
          hint="A branch, tag or commit of the first repository."
        />
      </div>
      <Fold
        title="Agent, model and tools"
        startsOpen={!!(agent || model || permission_mode || allowed_tools)}
      >
        <div className="fields">
          <SelectField
            {...form.field("agent")}
            label="Agent"
            options={[{ value: "", title: "The environment's agent" }, ...AGENTS]}
          />
          <TextField
            {...form.field("model")}
            label="Model"
            placeholder="Claude Code's default"
            suggestions={MODELS.map(({ value }) => value)}
          />
          <SelectField
            {...form.field("permission_mode")}
            value={permission_mode && modeValue(permission_mode)}
            label="Permission mode"
            options={PERMISSION_MODES}
          />
        </div>
        <TextField
          {...form.field("allowed_tools")}
          label="Approved tools"
          rows={1}
          code
          placeholder="WebFetch"
          hint="One on each line. Nobody attends a run, so it is denied all but these and Claude's shell, file and search tools."
        />
      </Fold>
    </Card>
  );
}
