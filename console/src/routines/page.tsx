// One routine: its runs, its settings, and how other systems start it and hear from it.
import { CirclePause, TriangleAlert } from "lucide-react";
import { Link, Redirect } from "wouter";
import { hasCode } from "../api/client";
import { useGet } from "../api/queries";
import type { Routine } from "../api/types";
import { repositoryName } from "../format";
import { withoutCommands } from "../ui/advice";
import { ErrorMessage } from "../ui/error";
import { Loaded, Page } from "../ui/layout";
import { Tabs, useTab } from "../ui/sections";
import { Actions } from "./actions";
import { PARENT, RoutineSettings, useRoutineForm } from "./form";
import { FireToken, Notifications } from "./integrations";
import { triggersOf } from "./list";
import { Runs } from "./runs";
import { Times } from "./schedule";

const TABS = [
  { name: "runs", title: "Runs" },
  { name: "settings", title: "Settings" },
  { name: "integrations", title: "API and notifications" },
];

function Notices({ routine, offersSettings }: { routine: Routine; offersSettings: boolean }) {
  return (
    <>
      {routine.paused && (
        <p className="callout warn">
          <CirclePause aria-hidden />
          <span>
            This routine is paused: {withoutCommands(routine.paused_reason ?? "").message}.
          </span>
        </p>
      )}
      {routine.warnings?.map((warning) => (
        <p key={warning} className="callout warn">
          <TriangleAlert aria-hidden />
          <span>
            {withoutCommands(warning).message.replace("on the routine's page", "under Settings")}
          </span>
          {offersSettings && (
            <Link className="button small" href={`/routines/${routine.id}#settings`} replace>
              Open its settings
            </Link>
          )}
        </p>
      ))}
      {routine.feeds.map(({ repository, error }) => (
        <ErrorMessage
          key={repository}
          error={
            error ? new Error(`${repositoryName(repository)} sends no events: ${error}`) : null
          }
        />
      ))}
    </>
  );
}

function Upcoming({ routine: { next, timezone, feeds, paused } }: { routine: Routine }) {
  const working = paused ? [] : feeds.filter(({ error }) => !error);
  if (next.length === 0 && working.length === 0) return null;
  return (
    <section className="routine-upcoming">
      <h2>Next runs</h2>
      {next.length > 0 && <Times times={next} zone={timezone} />}
      {working.map(({ repository, polled }) => (
        <small key={repository}>
          On events of {repositoryName(repository)}, which{" "}
          {polled ? "berth polls for" : "arrive by webhook"}.
        </small>
      ))}
    </section>
  );
}

function RoutineView({ routine, error }: { routine: Routine; error: Error | null }) {
  const tab = useTab(TABS);
  const form = useRoutineForm(routine);
  const description = (
    <>
      {triggersOf(routine)} · in{" "}
      <Link href={`/environments/${routine.environment_id}`}>{routine.environment}</Link>
    </>
  );
  return (
    <Page
      title={routine.name}
      parent={PARENT}
      description={description}
      actions={<Actions routine={routine} />}
    >
      <ErrorMessage error={error} />
      <Notices routine={routine} offersSettings={tab !== "settings"} />
      <Tabs
        label="Parts of the routine"
        tabs={TABS.map((it) => ({ ...it, hasEdits: it.name === "settings" && form.isDirty }))}
      />
      {tab === "runs" && (
        <>
          <Upcoming routine={routine} />
          <Runs routine={routine} />
        </>
      )}
      {tab === "settings" && <RoutineSettings routine={routine} form={form} />}
      {tab === "integrations" && (
        <>
          <FireToken routine={routine} />
          <Notifications />
        </>
      )}
    </Page>
  );
}

/** `id` may also be a name, as in a link from an error's message. */
export function RoutinePage({ id }: { id: string }) {
  const loading = useGet("/v1/routines/{routine}", { path: { routine: id }, refreshSecs: 3 });
  const { data: routine, error } = loading;
  if (!routine || hasCode(error, "routine_not_found")) {
    return (
      <Page title="Routine" parent={PARENT}>
        <Loaded from={loading}>{() => null}</Loaded>
      </Page>
    );
  }
  if (routine.id === id) return <RoutineView routine={routine} error={error} />;
  return <Redirect href={`/routines/${routine.id}${location.hash}`} replace />;
}
