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
import { isSameHost, modelRequest, type Values, valuesOf } from "./model-request";

const KINDS = [
  { value: "anthropic", title: "Anthropic's API" },
  { value: "gateway", title: "A gateway" },
  { value: "bedrock", title: "Amazon Bedrock" },
] as const;

const CARRIERS = [
  { value: "x-api-key", title: "x-api-key" },
  { value: "bearer", title: "Authorization: Bearer" },
  { value: "other", title: "Another header" },
] as const;

function Headers({ form }: { form: FormState<Values> }) {
  const { kind, carrier } = form.values;
  return (
    <Fold title="Headers" startsOpen={kind !== "bedrock" && carrier !== "x-api-key"}>
      {kind !== "bedrock" && (
        <SelectField label="Send the key in" options={[...CARRIERS]} {...form.field("carrier")} />
      )}
      {kind !== "bedrock" && carrier === "other" && (
        <div className="fields">
          <TextField label="Header" {...form.field("header")} />
          <TextField label="Word before the key" placeholder="None" {...form.field("prefix")} />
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
    </Fold>
  );
}

interface Props extends Closable {
  scope: Schemas["ModelScope"];
  stored?: Schemas["ModelKey"];
}

export function ModelForm({ scope, onClose, ...props }: Props) {
  // The address must not change under a key that is being pasted.
  const [stored, setStored] = useState(props.stored);
  const secrets: (keyof Values)[] = ["key", "secret_headers"];
  const form = useForm(`model ${scope} ${stored?.url}`, valuesOf(stored), secrets);
  const { kind } = form.values;
  const save = async (values: Values) => {
    try {
      await api.put("/v1/connections/model/{scope}", {
        path: { scope },
        ...modelRequest(values, stored),
      });
    } catch (error) {
      if (!hasCode(error, "version_conflict")) throw error;
      const { model_keys } = await api.get("/v1/connections");
      form.discard();
      setStored(model_keys.find((key) => key.scope === scope));
      refresh("/v1/connections");
      throw new FieldError(
        "key",
        "The stored key was removed or given another address meanwhile, so nothing was saved. " +
          "Check the address, and paste the key again.",
      );
    }
    toast("The key is stored.");
  };
  const names = stored?.header_names.join(", ");
  const title = scope === "org" ? "The team's model key" : "Your model key";
  return (
    <FormDialog {...{ title, form, onClose }} button="Save key" submit={save}>
      <SelectField label="Provider" options={[...KINDS]} {...form.field("kind")} />
      {kind === "bedrock" && (
        <div className="fields">
          <TextField label="Access key id" required {...form.field("bedrock.access_key_id")} />
          <TextField
            label="Region"
            required
            placeholder="us-east-1"
            {...form.field("bedrock.region")}
          />
        </div>
      )}
      {kind !== "anthropic" && (
        <TextField
          label={kind === "gateway" ? "Gateway" : "Endpoint"}
          inputMode="url"
          placeholder={kind === "gateway" ? "https://llm.example.com" : "The region's own"}
          {...form.field("base_url")}
        />
      )}
      <TextField
        label={kind === "bedrock" ? "Secret access key" : "API key"}
        type="password"
        required
        hint="The key never enters a sandbox, and is not shown again."
        {...form.field("key")}
      />
      {names &&
        (isSameHost(form.values, stored) ? (
          <Checkbox label="Keep the stored headers" hint={names} {...form.field("keepsHeaders")} />
        ) : (
          <p className="callout warn">
            These headers were stored for another address, and will be removed: {names}
          </p>
        ))}
      <Headers form={form} />
    </FormDialog>
  );
}
