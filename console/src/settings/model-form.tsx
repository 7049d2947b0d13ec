// The dialog that stores a model key.
import { useState } from "react";
import { api, hasCode } from "../api/client";
import { refresh } from "../api/queries";
import type { Schemas } from "../api/types";
import { Checkbox, SelectField, TextField } from "../ui/fields";
import { FieldError, type FormState, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Fold } from "../ui/sections";
import { toast } from "../ui/toast";
import { useCurrentUser } from "../user";
import {
  canKeepKey,
  hasKeyHeader,
  isSameHost,
  modelRequest,
  usesHostRole,
  type Values,
  valuesOf,
} from "./model-request";
import { type Provider, PROVIDERS, providerTitle } from "./providers";

type Key = Schemas["ModelKey"];
type Part = { form: FormState<Values>; isOwner: boolean };

const ALL = Object.keys(PROVIDERS) as Provider[];

const ADDRESSES: Record<Provider, string> = {
  anthropic: "Anthropic's own, or a gateway's",
  openai: "OpenAI's own, or http://localhost:8080/v1",
  google: "Google's own, or a gateway's",
  bedrock: "The region's own",
  vertex: "The region's own",
  foundry: "https://RESOURCE.services.ai.azure.com",
};

export const keyName = ({ scope, provider }: Key) =>
  `${scope === "org" ? "the team's" : "your"} ${providerTitle(provider)} key`;

function Cloud({ form, isOwner }: Part) {
  const { provider, awsLogin } = form.values;
  if (provider === "vertex") {
    return (
      <div className="fields">
        <TextField
          label="Project"
          placeholder="The service account's"
          {...form.field("vertex.project")}
        />
        <TextField label="Region" placeholder="global" {...form.field("vertex.region")} />
      </div>
    );
  }
  const logins: { value: Values["awsLogin"]; title: string }[] = [
    { value: "api_key", title: "A Bedrock API key" },
    { value: "access_key", title: "An access key" },
    ...(isOwner ? [{ value: "host_role" as const, title: "The role of the server's host" }] : []),
  ];
  return (
    provider === "bedrock" && (
      <>
        <div className="fields">
          <SelectField label="Sign in with" options={logins} {...form.field("awsLogin")} />
          <TextField
            label="Region"
            required
            placeholder="us-east-1"
            {...form.field("bedrock.region")}
          />
        </div>
        {awsLogin === "access_key" && (
          <TextField label="Access key id" required {...form.field("bedrock.access_key_id")} />
        )}
      </>
    )
  );
}

function Advanced({ form, isOwner }: Part) {
  const { header, base_url, provider, free } = form.values;
  return (
    <Fold title="Headers and more" startsOpen={!!header || free}>
      {hasKeyHeader(form.values) && (
        <div className="fields">
          <TextField
            label="Send the key in"
            placeholder="The usual header"
            {...form.field("header")}
          />
          {header && <TextField label="Word before the key" {...form.field("prefix")} />}
        </div>
      )}
      <TextField
        label="Extra headers"
        rows={2}
        code
        placeholder="Name: value"
        {...form.field("headers")}
      />
      <TextField
        label="Secret headers"
        rows={2}
        code
        placeholder="Name: value"
        hint="Like the key, their values are masked in the model's responses."
        {...form.field("secret_headers")}
      />
      {isOwner && base_url && provider !== "foundry" && (
        <Checkbox label="This server's models cost nothing" {...form.field("free")} />
      )}
      <Checkbox label="Store the key without trying it" {...form.field("skipsCheck")} />
    </Fold>
  );
}

interface Props extends Closable {
  stored?: Key;
  /** Every key that this user may change. */
  keys: Key[];
}

export function ModelForm({ keys, onClose, ...props }: Props) {
  const isOwner = useCurrentUser().role === "owner";
  // The address must not change under a key that is being pasted.
  const [stored, setStored] = useState(props.stored);
  const secrets: (keyof Values)[] = ["key", "secret_headers"];
  const unused = ALL.find((one) => !keys.some((key) => key.provider === one));
  const name = `model ${stored?.scope} ${stored?.provider} ${stored?.url}`;
  const form = useForm(name, valuesOf(stored, unused), secrets);
  const { provider, isForTeam, base_url } = form.values;
  const scope = isForTeam ? "org" : "user";
  const isThis = (key: Key) => key.scope === scope && key.provider === provider;
  const save = async (values: Values) => {
    if (!stored && keys.some(isThis)) {
      throw new FieldError("provider", "This provider has a key already. Edit that one.");
    }
    try {
      const request = { path: { scope }, ...modelRequest(values, stored) } as const;
      const { headers } = await api.putRaw("/v1/connections/model/{scope}", request);
      const warning = headers.get("berth-warning");
      toast(warning ? `Saved, but ${warning}.` : "The key is stored.");
    } catch (error) {
      if (!hasCode(error, "version_conflict")) throw error;
      const { model_keys } = await api.get("/v1/connections");
      form.discard();
      setStored(model_keys.find(isThis));
      refresh("/v1/connections");
      throw new FieldError(
        "key",
        "The stored key was removed or given another address meanwhile, so nothing was saved. " +
          "Check the address, and paste the key again.",
      );
    }
  };
  const names = stored?.header_names.join(", ");
  const title = stored ? `Edit ${keyName(stored)}` : "Add a model key";
  const keeps = canKeepKey(form.values, stored);
  const isOptional = !!base_url && provider !== "foundry";
  const label = hasKeyHeader(form.values) ? "API key" : "Secret access key";
  return (
    <FormDialog {...{ title, form, onClose }} button="Save key" submit={save}>
      {!stored && (
        <SelectField
          label="Provider"
          options={ALL.map((value) => ({ value, title: PROVIDERS[value] }))}
          {...form.field("provider")}
        />
      )}
      <Cloud {...{ form, isOwner }} />
      <TextField
        label="Address"
        inputMode="url"
        placeholder={ADDRESSES[provider]}
        {...form.field("base_url")}
      />
      {usesHostRole(form.values) ? (
        <FieldProblem form={form} />
      ) : (
        <TextField
          {...(provider === "vertex"
            ? { label: "Service account's JSON key", rows: 3, code: true }
            : { label, type: "password" })}
          required={!keeps && !isOptional}
          placeholder={keeps ? "The stored one" : isOptional ? "None" : undefined}
          hint="The key never enters a sandbox, and is not shown again."
          {...form.field("key")}
        />
      )}
      <div className="fields">
        <TextField label="Default model" placeholder="The agent's own" {...form.field("model")} />
        {isOptional && (
          <TextField
            label="Its context, in tokens"
            inputMode="numeric"
            placeholder={stored?.context_tokens?.toLocaleString("en") ?? "What the server reports"}
            {...form.field("context_tokens")}
          />
        )}
      </div>
      {!stored && isOwner && (
        <Checkbox
          label="For the whole team"
          hint="It serves users who have no key of their own."
          {...form.field("isForTeam")}
        />
      )}
      {!stored?.preferred && keys.some((key) => key.scope === scope && !isThis(key)) && (
        <Checkbox label="Prefer it where several providers would do" {...form.field("prefer")} />
      )}
      {names &&
        (isSameHost(form.values, stored) ? (
          <Checkbox label="Keep the stored headers" hint={names} {...form.field("keepsHeaders")} />
        ) : (
          <p className="callout warn">
            These headers were stored for another address, and will be removed: {names}
          </p>
        ))}
      <Advanced {...{ form, isOwner }} />
    </FormDialog>
  );
}

/** The host's role has no field for a key, where a refusal would be shown. */
function FieldProblem({ form }: Pick<Part, "form">) {
  const { error } = form.field("key");
  return (
    error && (
      <p className="callout warn" role="alert">
        {error.message}
      </p>
    )
  );
}
