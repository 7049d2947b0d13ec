// The dialogs that add a connector, and that choose its tools.
import { api } from "../api/client";
import type { Schemas } from "../api/types";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import { FieldError, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { atField } from "../ui/refusal";
import { Fold } from "../ui/sections";
import "./connectors.css";
import { redirectUri, signIn } from "./sign-in";

export type Connector = Schemas["Connector"];

export const AUTH_TITLES = { oauth: "OAuth sign-in", token: "Token", none: "No login" };

/** With `known`, it replaces that connector, and keeps its allowed tools. */
export function ConnectorForm({ known, onClose }: Closable & { known?: Connector }) {
  const saved = {
    name: known?.name ?? "",
    url: known?.url ?? "",
    auth: known?.auth ?? ("oauth" as Connector["auth"]),
    token: "",
    header: "",
    client_id: "",
    client_secret: "",
    scopes: "",
  };
  const form = useForm(`connector ${known?.name}`, saved, ["url", "token", "client_secret"]);
  const { auth, header, client_id, scopes } = form.values;
  const submit = (values: typeof saved) => {
    const optional = (name: keyof typeof saved) => values[name].trim() || undefined;
    const shared = { name: values.name.trim(), url: values.url.trim(), tools: known?.tools };
    const replace = !!known;
    const login = auth === "token" && { token: values.token, header: optional("header") };
    const request =
      auth === "oauth"
        ? signIn({
            ...shared,
            replace,
            client_id: optional("client_id"),
            client_secret: optional("client_secret"),
            scopes: [values.scopes],
          })
        : api.post("/v1/connectors", { query: { replace }, body: { ...shared, ...login } });
    return request.catch(atField("name", "name_taken", "You have a connector with this name."));
  };
  const options = Object.entries(AUTH_TITLES).map(([value, title]) => ({
    value: value as Connector["auth"],
    title,
  }));
  const title = known ? `Replace ${known.name}` : "Add a connector";
  const button = auth === "oauth" ? "Sign in" : known ? "Replace" : "Add";
  return (
    <FormDialog {...{ title, form, submit, onClose, button }}>
      {!known && <TextField label="Name" placeholder="tracker" required {...form.field("name")} />}
      <TextField
        label="URL"
        inputMode="url"
        placeholder="https://mcp.example.com/mcp"
        hint={known && "If it had a query, add that again."}
        required
        {...form.field("url")}
      />
      <SelectField label="Login" options={options} {...form.field("auth")} />
      {auth === "token" && (
        <>
          <TextField label="Token" type="password" required {...form.field("token")} />
          <Fold title="Send it in another header" startsOpen={!!header}>
            <TextField label="Header" placeholder="X-API-Key" code {...form.field("header")} />
          </Fold>
        </>
      )}
      {auth === "oauth" && (
        <Fold title="Your own client, and scopes" startsOpen={!!(client_id || scopes)}>
          <TextField
            label="Client id"
            placeholder="berth registers one"
            hint={`Its redirect URI must be ${redirectUri()}`}
            {...form.field("client_id")}
          />
          <TextField label="Client secret" type="password" {...form.field("client_secret")} />
          <TextField
            label="Scopes"
            placeholder="Those that the server names"
            code
            {...form.field("scopes")}
          />
        </Fold>
      )}
    </FormDialog>
  );
}

export function ToolsForm({ connector, onClose }: Closable & { connector: Connector }) {
  const { name, tools, server_tools } = connector;
  const saved = { all: tools.length === 0, tools };
  const form = useForm(`connector tools ${name}`, saved);
  const submit = (values: typeof saved) => {
    // To the server, no tools means all of them.
    if (!values.all && values.tools.length === 0)
      throw new FieldError("tools", "Choose at least one tool.");
    const body = { tools: values.all ? [] : values.tools };
    return api.patch("/v1/connectors/{name}", { path: { name }, body });
  };
  const chosen = form.values.tools;
  const box = (tool: string) => {
    const others = chosen.filter((other) => other !== tool);
    return (
      <Checkbox
        key={tool}
        name="tools"
        label={tool}
        value={chosen.includes(tool)}
        onChange={(isOn) => form.set("tools", isOn ? [...others, tool].sort() : others)}
      />
    );
  };
  return (
    <FormDialog title={`Allowed tools of ${name}`} button="Save" {...{ form, submit, onClose }}>
      <Checkbox
        label="All that the server offers"
        hint="That includes tools that it adds later, and its resources and prompts."
        {...form.field("all")}
      />
      {!form.values.all && (
        <fieldset>
          <legend>Only these tools</legend>
          <div className="connector-tools">
            {[...new Set([...server_tools, ...tools])].map(box)}
          </div>
        </fieldset>
      )}
    </FormDialog>
  );
}
