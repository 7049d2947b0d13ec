// One environment. Its tabs share one form, so a change on several of them is saved at once.
import { Archive, Lock } from "lucide-react";
import { useEffect, useMemo, useRef } from "react";
import { Redirect } from "wouter";
import { navigate } from "wouter/use-browser-location";
import { api, hasCode } from "../api/client";
import { useGet } from "../api/queries";
import { ErrorMessage } from "../ui/error";
import { Badge, Loaded, Page } from "../ui/layout";
import { Tabs, useTab } from "../ui/sections";
import { SettingsForm, useSettingsForm } from "../ui/settings-form";
import { useCurrentUser } from "../user";
import { Actions } from "./actions";
import { Credentials } from "./credentials";
import { GeneralTab } from "./general";
import { resourcesOf } from "./list";
import { NetworkTab, RefusedHosts } from "./network";
import { type Detail, LEVELS, settingsOf, tabOf, type TabProps } from "./settings";
import { SetupTab, Snapshots } from "./setup";
import { VariablesField } from "./variables-field";

const PARENT = { title: "Environments", href: "/environments" };

const VariablesTab = ({ form, mayEdit }: TabProps) => (
  <VariablesField
    {...form.field("variables")}
    rows={12}
    readOnly={!mayEdit}
    hint={
      <>
        One <code>KEY=value</code> on each line, or paste a <code>.env</code> file. The agent can
        read variables, so keep secrets in credentials.
      </>
    }
  />
);

const TABS = [
  { name: "setup", title: "Setup", Fields: SetupTab },
  { name: "network", title: "Network", Fields: NetworkTab },
  { name: "variables", title: "Variables", Fields: VariablesTab },
  { name: "credentials", title: "Credentials" },
  { name: "general", title: "General", Fields: GeneralTab },
];

function Environment({ environment, error }: { environment: Detail; error: Error | null }) {
  const { id, name, archived, shared } = environment;
  const path = { environment: id };
  const mayManage = useCurrentUser().role === "owner" || !shared;
  const mayEdit = mayManage && !archived;
  const form = useSettingsForm({
    key: `environment ${id}`,
    record: environment,
    settings: useMemo(() => settingsOf(environment), [environment]),
    load: () => api.get("/v1/environments/{environment}", { path }),
    save: (body) => api.patch("/v1/environments/{environment}", { path, body }),
  });
  const tab = useTab(TABS);
  const panels = useRef<HTMLDivElement>(null);
  useEffect(() => {
    if (!form.refused) return;
    navigate(`#${tabOf(form.refused)}`, { replace: true });
    const focus = () => panels.current?.querySelector<HTMLElement>("[aria-invalid=true]")?.focus();
    const frame = requestAnimationFrame(focus);
    return () => cancelAnimationFrame(frame);
  }, [form.refused, form.error]);

  const editedTabs = form.isDirty ? Object.keys(form.edits).map(tabOf) : [];
  const counts: Record<string, number> = {
    variables: Object.keys(environment.variables).length,
    credentials: environment.credentials.length,
  };
  const props = { environment, form, mayEdit };
  const fields = TABS.map(
    ({ name, Fields }) =>
      Fields && (
        <fieldset key={name} className="form" hidden={name !== tab} disabled={!mayEdit}>
          <Fields {...props} />
        </fieldset>
      ),
  );
  const level = LEVELS[(environment.effective ?? environment).network].title;
  const description = (
    <div className="row">
      <span>{[`Network: ${level}`, resourcesOf(environment)].join(" · ")}</span>
      {environment.default && <Badge tone="busy">Your default</Badge>}
      {shared && <Badge>Shared</Badge>}
    </div>
  );
  return (
    <Page
      title={name}
      parent={PARENT}
      description={description}
      actions={<Actions environment={environment} mayManage={mayManage} />}
    >
      <ErrorMessage error={error} />
      {!mayEdit && (
        <p className="callout">
          {archived ? <Archive aria-hidden /> : <Lock aria-hidden />}
          <span>
            {archived
              ? "This environment is archived, so no new session can start in it."
              : "This environment is shared, so only an owner can change it."}
          </span>
        </p>
      )}
      <Tabs
        label="Settings of the environment"
        tabs={TABS.map((it) => ({
          ...it,
          count: counts[it.name],
          hasEdits: editedTabs.includes(it.name),
        }))}
      />
      <div ref={panels} hidden={tab === "credentials"}>
        {mayEdit ? (
          <SettingsForm
            form={form}
            sticky
            done="Saved. Network changes apply within seconds, and others in new sessions."
          >
            {fields}
          </SettingsForm>
        ) : (
          fields
        )}
      </div>
      {tab === "setup" && <Snapshots {...props} />}
      {tab === "network" && <RefusedHosts {...props} />}
      {tab === "credentials" && <Credentials {...props} />}
    </Page>
  );
}

/** `id` may also be a name, as in a link from an error's message. */
export function EnvironmentPage({ id }: { id: string }) {
  const path = { environment: id };
  const loading = useGet("/v1/environments/{environment}", { path, refreshSecs: 10 });
  const { data: environment, error } = loading;
  if (!environment || hasCode(error, "environment_not_found")) {
    return (
      <Page title="Environment" parent={PARENT}>
        <Loaded from={loading}>{() => null}</Loaded>
      </Page>
    );
  }
  if (environment.id === id) return <Environment environment={environment} error={error} />;
  return <Redirect href={`/environments/${environment.id}${location.hash}`} replace />;
}
