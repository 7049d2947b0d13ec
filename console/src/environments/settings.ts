// An environment's settings as its form has them, and the tab that each is on.
import type { Environment, Schemas } from "../api/types";
import { connectorsSetting } from "../connectors/field";
import { type Setting, setting } from "../ui/settings";
import type { SettingsFormState } from "../ui/settings-form";
import { variablesSetting } from "./variables";

export type Detail = Schemas["EnvironmentDetail"];
export type Level = Schemas["NetworkLevel"];

export const BUILT_IN_POOL = "ccpool_default";

/** From the most closed to the most open, as ceilings order them. */
export const LEVELS: Record<Level, { title: string; description: string }> = {
  none: { title: "None", description: "Only the model and the session's repositories" },
  trusted: { title: "Trusted", description: "Package registries and common hosts" },
  custom: { title: "Custom", description: "Only the hosts that you allow" },
  full: { title: "Full", description: "Any public host" },
};

/** In the form, this stands for the API's ".". A path can start with a dot while it is typed. */
export const USUAL_PLACE = " ";

const devcontainer: Setting<string | null | undefined, string> = {
  show: (path) => (path === "." ? USUAL_PLACE : (path ?? "")),
  read: (text) => (text ? text.trim() || "." : null),
};

/** A setting that a ceiling has lowered shows the value that applies. */
export function settingsOf(environment: Environment) {
  const { effective } = environment;
  type Lowered = keyof Environment & keyof Schemas["Effective"];
  const applied = <T, Shown>(name: Lowered, inner: Setting<T, Shown>): Setting<T, Shown> => ({
    ...inner,
    show: (value) =>
      inner.show(effective && value === environment[name] ? (effective[name] as T) : value),
  });
  const pool: Setting<string | null, string> = {
    show: (id) => id ?? BUILT_IN_POOL,
    read: (id) => (id === BUILT_IN_POOL ? null : id),
  };
  return {
    name: setting.text,
    image: setting.text,
    devcontainer,
    agent: setting.choice<Schemas["AgentKind"]>(),
    network: applied("network", setting.choice<Level>()),
    allow: { show: setting.list.show, read: setting.words.read },
    include_trusted: setting.flag,
    inspect: setting.choice<Schemas["Inspect"]>(),
    allow_model_fetch: applied("allow_model_fetch", setting.flag),
    push_branches: setting.list,
    connectors: connectorsSetting,
    variables: variablesSetting,
    setup_script: setting.optional(setting.verbatim),
    cache_key_files: setting.list,
    setup_timeout_secs: setting.duration,
    setup_in_volumes: setting.flag,
    start_script: setting.optional(setting.verbatim),
    check: setting.optional(setting.text),
    skip_detection: setting.flag,
    idle_timeout_secs: setting.duration,
    commit_trailer: setting.flag,
    clone_depth: setting.optional(setting.wholeNumber),
    cpus: applied("cpus", setting.number),
    memory_bytes: applied("memory_bytes", setting.size),
    disk_bytes: applied("disk_bytes", setting.optional(setting.size)),
    docker: applied("docker", setting.flag),
    shared: setting.flag,
    pool,
    // A setting that the API gains does not compile until it is here.
  } satisfies Record<Name, unknown>;
}

export type Name = Exclude<keyof Schemas["EnvironmentSpec"], "version">;

const TAB_SETTINGS: Record<string, Name[]> = {
  setup: [
    "image",
    "docker",
    "devcontainer",
    "setup_script",
    "cache_key_files",
    "start_script",
    "check",
    "skip_detection",
    "setup_timeout_secs",
    "setup_in_volumes",
  ],
  network: ["network", "allow", "include_trusted", "inspect", "allow_model_fetch"],
  variables: ["variables"],
};

export const tabOf = (name: string) =>
  Object.keys(TAB_SETTINGS).find((tab) => TAB_SETTINGS[tab]!.includes(name as Name)) ?? "general";

export interface TabProps {
  environment: Detail;
  form: SettingsFormState<ReturnType<typeof settingsOf>>;
  mayEdit: boolean;
}
