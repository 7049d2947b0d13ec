// What each run does, and where.
import { AgentField } from "../agent-field";
import { takesAllowedTools } from "../agent-traits";
import { useGet } from "../api/queries";
import { ConnectorsField } from "../connectors/field";
import { BranchField } from "../repository-fields";
import { modelsOf, modesOf, modeValue } from "../session/conversation/choices";
import { PROVIDER_OPTIONS } from "../settings/providers";
import { SelectField, TextField } from "../ui/fields";
import { Card } from "../ui/layout";
import { Fold } from "../ui/sections";
import type { SectionProps } from "./settings";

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
  const { agent, model, provider, permission_mode, allowed_tools } = form.values;
  const environments = useGet("/v1/environments").data;
  const environment = environments?.find(({ id }) => id === form.values.environment);
  const running = agent || environment?.agent || "claude";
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
      <ConnectorsField
        {...form.field("connectors")}
        inherited={environment?.connectors}
        hint="Runs call their tools without asking."
      />
      <Fold
        title="Agent, model and tools"
        startsOpen={!!(agent || model || provider || permission_mode || allowed_tools)}
      >
        <div className="fields">
          <AgentField {...form.field("agent")} unset="The environment's agent" />
          <TextField
            {...form.field("model")}
            label="Model"
            placeholder="The default"
            suggestions={modelsOf(running).map(({ value }) => value)}
          />
          <SelectField {...form.field("provider")} label="Provider" options={PROVIDER_OPTIONS} />
          <SelectField
            {...form.field("permission_mode")}
            value={permission_mode && modeValue(permission_mode)}
            label="Permission mode"
            options={[{ value: "", title: "The default" }, ...modesOf(running)]}
          />
        </div>
        {(takesAllowedTools(running) || allowed_tools) && (
          <TextField
            {...form.field("allowed_tools")}
            label="Approved tools"
            rows={1}
            code
            placeholder="WebFetch"
            hint="One on each line. Nobody attends a run, so it is denied all but these and Claude Code's shell, file and search tools."
          />
        )}
      </Fold>
    </Card>
  );
}
