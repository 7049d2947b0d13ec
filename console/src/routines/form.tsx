// The forms that create and change a routine.
import { useLocation } from "wouter";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Routine } from "../api/types";
import { Button } from "../ui/button";
import { Form, useForm } from "../ui/form";
import { Loaded, Page } from "../ui/layout";
import { readSettings, showSettings } from "../ui/settings";
import { SettingsForm, useSettingsForm } from "../ui/settings-form";
import { GitHubSection } from "./github";
import { LimitsSection } from "./limits";
import { PullRequestSection } from "./pull-request";
import { ScheduleSection } from "./schedule";
import { completed, type RoutineValues, type SectionProps, settingsOf } from "./settings";
import { TaskSection } from "./task";

export const PARENT = { title: "Routines", href: "/routines" };

/** The server's defaults, apart from the time zone. */
const DEFAULTS = {
  name: "",
  prompt: "",
  timezone: Intl.DateTimeFormat().resolvedOptions().timeZone,
  at: [],
  github: [],
  budget: { max_cost_usd: 25 },
  limits: { max_daily_cost_usd: 100 },
  max_runs_per_hour: 60,
  pause_after_failures: 5,
};

const Sections = (props: SectionProps) => (
  <>
    <TaskSection {...props} />
    <ScheduleSection {...props} />
    <GitHubSection {...props} />
    <PullRequestSection {...props} />
    <LimitsSection {...props} />
  </>
);

function CreateForm({ environmentId }: { environmentId: string }) {
  const settings = settingsOf(environmentId);
  const form = useForm("new routine", showSettings(settings, DEFAULTS));
  const [, navigate] = useLocation();
  const create = async (values: RoutineValues) => {
    const body = completed(await readSettings(settings, values), values);
    navigate(`/routines/${(await api.post("/v1/routines", { body })).id}`, { replace: true });
  };
  const discard = form.isDirty && <Button onClick={form.discard}>Start again</Button>;
  return (
    <Form form={form} submit={create} button="Create" beside={discard} sticky>
      <Sections form={form} />
    </Form>
  );
}

export function NewRoutine() {
  const environments = useGet("/v1/environments");
  return (
    <Page title="New routine" parent={PARENT}>
      <Loaded from={environments}>
        {(all) => <CreateForm environmentId={all.find((it) => it.default)?.id ?? ""} />}
      </Loaded>
    </Page>
  );
}

export function useRoutineForm(routine: Routine) {
  const path = { routine: routine.id };
  const form = useSettingsForm({
    key: `routine ${routine.id}`,
    record: routine,
    settings: settingsOf(routine.environment_id),
    load: () => api.get("/v1/routines/{routine}", { path }),
    save: (changes): Promise<Routine> =>
      api.patch("/v1/routines/{routine}", { path, body: completed(changes, form.values) }),
  });
  return form;
}

interface Props {
  routine: Routine;
  form: ReturnType<typeof useRoutineForm>;
}

export const RoutineSettings = ({ routine, form }: Props) => (
  <SettingsForm form={form} sticky>
    <Sections form={form} routine={routine} />
  </SettingsForm>
);
