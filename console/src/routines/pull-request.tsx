// What becomes of a run's work.
import { Checkbox, TextField } from "../ui/fields";
import { Card } from "../ui/layout";
import { ownError, partOf, type SectionProps } from "./settings";

function AutoFix({ form }: SectionProps) {
  const fix = form.field("auto_fix");
  return (
    <>
      <Checkbox
        {...partOf(fix, "isOn")}
        error={ownError(fix)}
        label="Fix its failed checks and comments"
      />
      {fix.value.isOn && (
        <>
          <div className="fields">
            <TextField {...partOf(fix, "max_attempts")} label="Attempts" inputMode="numeric" />
            <TextField
              {...partOf(fix, "max_cost_usd")}
              label="Cost limit for fixes (USD)"
              inputMode="decimal"
              placeholder="No limit"
            />
            <TextField
              {...partOf(fix, "bots")}
              label="Bots whose comments count"
              placeholder="None"
            />
          </div>
          <TextField
            {...partOf(fix, "prompt")}
            label="Prompt for each fix"
            rows={1}
            placeholder="berth's own"
          />
        </>
      )}
    </>
  );
}

export function PullRequestSection({ form }: SectionProps) {
  return (
    <Card title="Pull request">
      <Checkbox
        {...form.field("pr")}
        label="Open a pull request"
        hint="While it is open, later runs add to it."
      />
      {form.values.pr && (
        <>
          <div className="fields">
            <TextField
              {...form.field("pull_request.title")}
              label="Title"
              placeholder="The agent writes it"
            />
            <TextField
              {...form.field("pull_request.base")}
              label="Merge into"
              placeholder="The branch that a run starts from"
            />
          </div>
          <Checkbox {...form.field("pull_request.draft")} label="Open it as a draft" />
          <AutoFix form={form} />
        </>
      )}
    </Card>
  );
}
