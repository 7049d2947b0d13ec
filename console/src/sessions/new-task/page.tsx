// The home page, where a task is described and started.
import { History } from "lucide-react";
import { useLocation } from "wouter";
import { AgentField } from "../../agent-field";
import { hasModel } from "../../agent-traits";
import { AttachButton, ChosenFiles } from "../../attachments/picker";
import { useAttachments } from "../../attachments/use-attachments";
import { ApiError, postOnce } from "../../api/client";
import { queryClient, useGet } from "../../api/queries";
import type { Environment } from "../../api/types";
import { variablesSetting } from "../../environments/variables";
import { repositoryName } from "../../format";
import { BranchField, RepositoryField, spellingOf } from "../../repository-fields";
import { modelsOf } from "../../session/conversation/choices";
import { takeFocus } from "../../shell/focus";
import { Keys } from "../../shell/key-bindings";
import { useIsPhone } from "../../shell/layout";
import { useTitle } from "../../shell/title";
import { Button } from "../../ui/button";
import { Checkbox, Field, SelectField, TextField } from "../../ui/fields";
import { FieldError, Form, useForm } from "../../ui/form";
import { Loaded } from "../../ui/layout";
import { readSettings } from "../../ui/settings";
import { Checklist } from "./checklist";
import "./new-task.css";
import { Options } from "./options";
import { EMPTY_DRAFT, requestOf } from "./request";

const START_FIELDS = {
  ref: { label: "Branch", placeholder: "Default branch" },
  branch: { label: "Branch to continue", placeholder: "Its name" },
  from_pr: { label: "Pull request", placeholder: "Its number" },
};

/** One field of the form stands for three of the request. */
function atStartField(error: unknown): never {
  const isAboutStart =
    error instanceof ApiError &&
    (error.code === "branch_not_allowed" || (error.field ?? "") in START_FIELDS);
  throw isAboutStart ? new ApiError(error.message, error.code, error.status, "start") : error;
}

function useRecentRepositories(): string[] {
  const query = { limit: 50, archived: true, manual: true };
  const urls = useGet("/v1/sessions", { query }).data?.flatMap((one) => one.repositories) ?? [];
  return [...new Set(urls.map(spellingOf))];
}

function Composer({ environments }: { environments: Environment[] }) {
  const usual = environments.find((one) => one.default) ?? environments[0];
  const form = useForm("new task", { ...EMPTY_DRAFT, environment: usual?.id ?? "" });
  const { field, values } = form;
  const [, navigate] = useLocation();
  const recent = useRecentRepositories();
  const isPhone = useIsPhone();
  const attachments = useAttachments("new task");
  const environment = environments.find((one) => one.id === values.environment);
  const agent = values.agent || environment?.agent || "claude";
  const chooseAgent = (next: string) => {
    form.set("agent", next === environment?.agent ? "" : next);
    // Each agent has its own models and modes.
    form.set("model", "");
    form.set("permission_mode", "");
  };
  const start = async () => {
    if (!environment)
      throw new FieldError("environment", "This environment was archived. Choose another.");
    const body = {
      ...requestOf(values, agent),
      ...(await readSettings({ variables: variablesSetting }, values)),
    };
    const session = await attachments
      .sendWith((files) => postOnce("/v1/sessions", { body: { ...body, attachments: files } }))
      .catch(atStartField);
    queryClient.setQueryData(["/v1/sessions/{id}", { path: { id: session.session_id } }], session);
    navigate(`/sessions/${session.session_id}`);
  };
  const choices = environments.map(({ id, name, agent }) => ({
    value: id,
    title: agent === "shell" ? `${name} (shell)` : name,
  }));
  const prompt = field("prompt");
  return (
    <>
      <div className="task-composer" {...attachments.target}>
        <Form
          form={form}
          submit={start}
          button="Start"
          beside={
            <>
              <span className="wide-only">
                <Keys keys="mod+enter" />
              </span>
              <AttachButton attachments={attachments} />
              <Checkbox label="Open a pull request" {...field("pr")} />
            </>
          }
        >
          <Field label="Task" error={prompt.error}>
            {(control) => (
              <textarea
                {...control}
                name="prompt"
                className={hasModel(agent) ? undefined : "code"}
                placeholder={
                  hasModel(agent)
                    ? "Describe a change, a bug or a question…"
                    : "A command to run with bash…"
                }
                dir="auto"
                autoFocus={!isPhone}
                value={prompt.value}
                onChange={(event) => prompt.onChange(event.target.value)}
              />
            )}
          </Field>
          <ChosenFiles attachments={attachments} />
          <div className="task-fields">
            <RepositoryField
              label="Repository"
              suggestions={recent}
              {...field("repositories[0]")}
            />
            <BranchField
              {...START_FIELDS[values.start_kind]}
              repository={values.start_kind === "from_pr" ? "" : values["repositories[0]"]}
              {...field("start")}
            />
            <SelectField
              label="Environment"
              options={
                environment
                  ? choices
                  : [{ value: values.environment, title: "Archived" }, ...choices]
              }
              {...field("environment")}
            />
            <AgentField {...field("agent")} value={agent} onChange={chooseAgent} />
            {hasModel(agent) && (
              <TextField
                label="Model"
                placeholder="Default"
                suggestions={modelsOf(agent).map((one) => one.value)}
                {...field("model")}
              />
            )}
          </div>
          {recent.length > 0 && (
            <div className="task-recent" role="group" aria-label="Recent repositories">
              {recent.slice(0, 4).map((name) => (
                <Button
                  key={name}
                  kind="ghost"
                  icon={History}
                  small
                  aria-pressed={name === values["repositories[0]"]}
                  onClick={() => form.set("repositories[0]", name)}
                >
                  <span className="truncate">{repositoryName(name)}</span>
                </Button>
              ))}
            </div>
          )}
          <Options {...{ form, agent }} connectors={environment?.connectors} />
        </Form>
      </div>
      {environment && <Checklist environment={environment} />}
    </>
  );
}

export function NewTask() {
  useTitle("New task");
  return (
    <div className="page new-task-page" tabIndex={-1} ref={takeFocus}>
      <div className="page-body new-task">
        <h1>What should the agent do?</h1>
        <Loaded from={useGet("/v1/environments")}>
          {(all) => <Composer environments={all} />}
        </Loaded>
      </div>
    </div>
  );
}
