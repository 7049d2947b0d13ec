// The rarer options of a new task.
import { ChevronRight } from "lucide-react";
import { useState } from "react";
import { hasModel, takesAllowedTools } from "../../agent-traits";
import { ConnectorsField } from "../../connectors/field";
import { VariablesField } from "../../environments/variables-field";
import { modesOf } from "../../session/conversation/choices";
import { PROVIDER_OPTIONS } from "../../settings/providers";
import { Checkbox, SelectField, TextField } from "../../ui/fields";
import type { FormState } from "../../ui/form";
import { canAutoFix, type Draft } from "./request";

/** The fields that are in view while the options are folded away. */
const ALWAYS_SHOWN = ["prompt", "repositories[0]", "start", "environment", "agent", "model", "pr"];

type Props = { form: FormState<Draft>; agent: string };

function PullRequestOptions({ form: { field, values }, agent }: Props) {
  return (
    <>
      {values.pr && (
        <>
          <div className="fields">
            <TextField
              label="Pull request title"
              placeholder="Written by the agent"
              {...field("pull_request.title")}
            />
            <TextField
              label="Merge into"
              placeholder="The starting branch"
              {...field("pull_request.base")}
            />
          </div>
          <Checkbox label="As a draft" {...field("pull_request.draft")} />
        </>
      )}
      {canAutoFix(values) && (
        <Checkbox
          label="Auto-fix"
          hint="Starts a turn for failed checks and review comments."
          {...field("auto_fix")}
        />
      )}
      {canAutoFix(values) && values.auto_fix && (
        <>
          <div className="fields">
            <TextField
              label="Attempts"
              inputMode="numeric"
              placeholder="5"
              {...field("auto_fix.max_attempts")}
            />
            <TextField
              label="Cost limit for fixes (USD)"
              inputMode="decimal"
              placeholder="No limit"
              {...field("auto_fix.max_cost_usd")}
            />
            <TextField label="Bots to listen to" placeholder="None" {...field("auto_fix.bots")} />
          </div>
          <TextField
            label={hasModel(agent) ? "Message for each fix" : "Command for each fix"}
            placeholder={hasModel(agent) ? "berth's own" : ""}
            rows={1}
            {...field("auto_fix.prompt")}
          />
        </>
      )}
    </>
  );
}

export function Options({ form, agent, connectors }: Props & { connectors?: string[] }) {
  const { field } = form;
  const changed = Object.keys(form.edits).filter((name) => !ALWAYS_SHOWN.includes(name)).length;
  const [isOpenAtFirst] = useState(changed > 0);
  const [wasOpened, setOpened] = useState(false);
  return (
    <details className="task-options" open={isOpenAtFirst} onToggle={() => setOpened(true)}>
      <summary>
        <ChevronRight aria-hidden /> More options {changed > 0 && `(${changed} set)`}
      </summary>
      <div className="form">
        <div className="fields">
          <SelectField
            label="Work on"
            options={[
              { value: "ref", title: "A new branch" },
              { value: "branch", title: "An existing branch" },
              { value: "from_pr", title: "An open pull request" },
            ]}
            {...field("start_kind")}
          />
          {hasModel(agent) && (
            <SelectField label="Provider" options={PROVIDER_OPTIONS} {...field("provider")} />
          )}
          {hasModel(agent) && (
            <SelectField
              label="Permission mode"
              options={modesOf(agent).map(({ value, title }) => ({
                value: value === "default" ? "" : value,
                title,
              }))}
              {...field("permission_mode")}
            />
          )}
        </div>
        <ConnectorsField
          {...field("connectors")}
          inherited={connectors}
          hint="The agent calls their tools without asking."
        />
        <PullRequestOptions {...{ form, agent }} />
        <div className="fields">
          <TextField
            label="Cost limit (USD)"
            inputMode="decimal"
            placeholder="No limit"
            {...field("budget.max_cost_usd")}
          />
          <TextField
            label="Time limit"
            placeholder="No limit, or such as 1h 30m"
            {...field("budget.max_time_secs")}
          />
          <TextField
            label="Correlation id"
            placeholder="For the runner's hook"
            {...field("correlation_id")}
          />
        </div>
        <div className="fields">
          <TextField
            label="Other repositories"
            placeholder="One on each line"
            rows={2}
            code
            {...field("repositories")}
          />
          {takesAllowedTools(agent) && (
            <TextField
              label="Allowed tools"
              placeholder={"WebFetch\nWebSearch"}
              rows={2}
              code
              {...field("allowed_tools")}
            />
          )}
        </div>
        {/* The editor is large, so it is loaded only once it is needed. */}
        {(wasOpened || changed > 0) && (
          <VariablesField
            hint="For this session only. The agent can read them."
            rows={2}
            {...field("variables")}
          />
        )}
        <TextField
          label="Input"
          hint={
            hasModel(agent)
              ? "Context for the first turn, such as a log."
              : "The command's standard input."
          }
          rows={2}
          code
          {...field("stdin")}
        />
      </div>
    </details>
  );
}
