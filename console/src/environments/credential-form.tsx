// The form that stores a credential. A secret is never shown, so a change needs it again.
import { api } from "../api/client";
import type { Schemas } from "../api/types";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import { Form, useForm } from "../ui/form";
import { Fold } from "../ui/sections";
import { setting } from "../ui/settings";
import { type Credential, type Kind, KIND_DEFAULTS, KINDS } from "./credential-kinds";

interface Props {
  environment: string;
  /** The credential to replace. */
  old?: Credential;
  onDone: () => void;
}

function valuesOf(old?: Credential) {
  const given = Object.entries(old ?? {}).filter(
    ([name, it]) => name in KIND_DEFAULTS && it !== null,
  );
  return {
    ...KIND_DEFAULTS,
    ...(Object.fromEntries(given) as Partial<typeof KIND_DEFAULTS>),
    name: old?.name ?? "",
    kind: old?.kind ?? "header",
    hosts: setting.words.show(old?.hosts),
    path_prefix: old?.path_prefix ?? "",
    setup: old?.setup ?? false,
    secret: "",
  };
}

const defaultPrefix = (header: string) => (/^\s*authorization\s*$/i.test(header) ? "Bearer" : "");

export function CredentialForm({ environment, old, onDone }: Props) {
  const form = useForm(`credential ${environment} ${old?.name ?? ""}`, valuesOf(old), ["secret"]);
  const { values } = form;
  const kind = KINDS[values.kind];
  const store = async () => {
    const own = kind.fields.map(({ name }) => [name, values[name].trim()]);
    const body = {
      ...Object.fromEntries(own.filter(([name, value]) => name !== "scope" || value)),
      name: values.name.trim(),
      kind: values.kind,
      hosts: setting.words.read(values.hosts),
      path_prefix: values.path_prefix.trim() || null,
      setup: values.setup,
      secret: values.secret.trim(),
    } as Schemas["CredentialWithSecret"];
    const options = { path: { environment }, query: { replace: !!old }, body };
    await api.post("/v1/environments/{environment}/credentials", options);
    onDone();
  };
  const setHeader = (header: string) => {
    // The prefix follows the header until it is chosen.
    if (values.prefix === defaultPrefix(values.header)) form.set("prefix", defaultPrefix(header));
    form.set("header", header);
  };
  return (
    <Form form={form} submit={store} button={old ? "Replace credential" : "Add credential"}>
      <div className="fields">
        <TextField {...form.field("name")} label="Name" required disabled={!!old} />
        <SelectField
          {...form.field("kind")}
          label="Send it"
          options={Object.entries(KINDS).map(([it, { title }]) => ({ value: it as Kind, title }))}
        />
      </div>
      <TextField
        {...form.field("hosts")}
        label="Hosts"
        placeholder="api.example.com"
        required
        hint="Only HTTPS requests to these hosts get it. Sessions may also reach them."
      />
      <div className="fields">
        {kind.fields.map(({ name, label, example, optional }) => (
          <TextField
            key={name}
            {...form.field(name)}
            {...(name === "header" && { onChange: setHeader })}
            label={label}
            placeholder={example}
            required={!optional}
          />
        ))}
      </div>
      <TextField
        {...form.field("secret")}
        label={kind.secret}
        type="password"
        required
        hint={old ? "The stored one is never shown, so give it again." : "It is never shown again."}
      />
      <Fold title="Paths and setup" startsOpen={!!values.path_prefix || values.setup}>
        <TextField
          {...form.field("path_prefix")}
          label="Path"
          placeholder="/v1/billing"
          hint="Only requests at or below this path get it."
        />
        <Checkbox
          {...form.field("setup")}
          label="Also send it with the setup script's GET and HEAD requests"
        />
      </Fold>
    </Form>
  );
}
