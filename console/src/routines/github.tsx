// The events in a repository that start a run, each with its own filters.
import { Plus, X } from "lucide-react";
import type { Schemas } from "../api/types";
import { Button } from "../ui/button";
import { ErrorMessage } from "../ui/error";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import type { Binding } from "../ui/form";
import { Card } from "../ui/layout";
import { Menu } from "../ui/menu";
import { Fold } from "../ui/sections";
import { ownError, partOf, type SectionProps, showTrigger, type Trigger } from "./settings";

/** Each event, with the actions that it has by default. */
export const EVENTS: Record<Schemas["GitHubEvent"], { title: string; actions: string }> = {
  pull_request: {
    title: "Pull request",
    actions: "opened, ready_for_review, reopened, synchronize",
  },
  issues: { title: "Issue", actions: "opened" },
  issue_comment: { title: "Comment", actions: "created" },
  pull_request_review: { title: "Review", actions: "submitted" },
  pull_request_review_comment: { title: "Review comment", actions: "created" },
  push: { title: "Push", actions: "" },
  release: { title: "Release", actions: "published" },
};

const DRAFTS = [
  { value: "", title: "Drafts and others" },
  { value: "true", title: "Only drafts" },
  { value: "false", title: "Never drafts" },
];

function TriggerFields({ trigger, remove }: { trigger: Binding<Trigger>; remove: () => void }) {
  const { event } = trigger.value;
  const filters = { ...trigger.value, event: "", actions: "" };
  const { title, actions } = EVENTS[event];
  const field = <K extends keyof Trigger>(name: K) => partOf(trigger, name);
  return (
    <div className="routine-trigger form" role="group" aria-label={title}>
      <div className="row spread">
        <h3>{title}</h3>
        <Button
          kind="ghost"
          small
          icon={X}
          label={`Remove the trigger ${title}`}
          onClick={({ detail }) => detail < 2 && remove()}
        />
      </div>
      <ErrorMessage error={ownError(trigger)} />
      {actions && (
        <TextField
          {...field("actions")}
          label="Actions"
          placeholder={actions}
          hint="GitHub's names for them on every forge, separated by commas."
        />
      )}
      <Fold
        title="Filters and who may trigger it"
        startsOpen={Object.values(filters).some(Boolean)}
      >
        <div className="fields">
          <TextField
            {...field("authors")}
            label="Authors"
            placeholder="Any"
            hint="Logins on the git host."
          />
          {event !== "issues" && (
            <TextField
              {...field("branches")}
              label="Branches"
              rows={1}
              placeholder="Any"
              hint="One pattern on each line, such as release/*."
            />
          )}
          {event !== "push" && event !== "release" && (
            <TextField
              {...field("labels")}
              label="Labels"
              rows={1}
              placeholder="Any"
              hint="One on each line."
            />
          )}
        </div>
        <div className="fields">
          <TextField {...field("contains")} label="Contains" placeholder="Any text" />
          {event !== "push" && event !== "issues" && (
            <SelectField {...field("draft")} label="Drafts" options={DRAFTS} />
          )}
          <TextField {...field("bots")} label="Bots that may also trigger it" placeholder="None" />
        </div>
        <Checkbox
          {...field("anyone")}
          label="Let people without write access trigger it"
          hint="Their text then reaches the agent, and their runs are charged to you."
        />
      </Fold>
    </div>
  );
}

export function GitHubSection({ form }: SectionProps) {
  const triggers = form.field("github");
  const { value, onChange } = triggers;
  const items = Object.entries(EVENTS).map(([event, { title }]) => ({
    title,
    run: () => onChange([...value, showTrigger({ event })]),
  }));
  return (
    <Card
      title="Repository events"
      description="People with write access can trigger a run, and so can pull requests that GitHub's bots open."
      actions={<Menu trigger={<Button icon={Plus}>Add an event</Button>} items={items} />}
    >
      <ErrorMessage error={ownError(triggers)} />
      {value.map((_, index) => (
        <TriggerFields
          key={index}
          trigger={partOf(triggers, index)}
          remove={() => onChange(value.toSpliced(index, 1))}
        />
      ))}
    </Card>
  );
}
