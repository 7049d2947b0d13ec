// The card on the settings page that stores a model key.
import { useState } from "preact/hooks";
import { api, ApiError, hasCode } from "../api/client";
import type { Connections, Schemas } from "../api/types";
import { useCurrentUser } from "../hooks";
import { ActionButton, Field, type FieldReader, Form } from "../ui/form";
import { Card } from "../ui/layout";

const KEY_IN_USE = {
  user: "Your sessions use your own key.",
  org: "Your sessions use the team's key.",
};

export function ModelKey({
  connections,
  onChange,
}: {
  connections: Connections;
  onChange: () => void;
}) {
  const [scope, setScope] = useState<Schemas["ModelScope"]>("user");
  const [conflicts, setConflicts] = useState(0);
  const { model, model_keys } = connections;
  const stored = model_keys.find((key) => key.scope === scope);
  const save = async (field: FieldReader) => {
    const base_url = field("url").trim() || null;
    // Without `replace`, the server would keep a stored gateway after its field was cleared.
    const replace = !base_url && !!stored?.base_url && !stored.bedrock;
    try {
      await api.put("/v1/connections/model/{scope}", {
        path: { scope },
        query: { replace, expected_url: stored?.url ?? "" },
        body: { key: field("key").trim(), base_url },
      });
    } catch (error) {
      if (!hasCode(error, "version_conflict")) throw error;
      // Clear the key, because the form will now show another URL that it was not meant for.
      setConflicts(conflicts + 1);
      const advice = "Paste the key again. It was cleared so that it is not sent to the wrong URL.";
      throw new ApiError(`${error.message}. ${advice}`, error.code);
    } finally {
      onChange();
    }
  };
  const remove = () =>
    api.delete("/v1/connections/model/{scope}", { path: { scope: "user" } }).then(onChange);
  return (
    <Card title="Model key">
      <p>
        {model ? KEY_IN_USE[model] : "No model key is stored, so only the shell agent can run."}
      </p>
      {model_keys.map((key) => (
        <p key={key.scope} class="muted">
          {key.scope === "user" ? "Your key" : "The team's key"} is sent only to{" "}
          <code>{key.url}</code>
          {key.header_names.length > 0 && `, with the headers ${key.header_names.join(", ")}`}.
        </p>
      ))}
      {useCurrentUser().role === "owner" && (
        <p>
          <label class="checkbox">
            <input
              type="checkbox"
              checked={scope === "org"}
              onChange={(event) => setScope(event.currentTarget.checked ? "org" : "user")}
            />{" "}
            Save as the team's key, for users who have no key
          </label>
        </p>
      )}
      <Form
        button="Save key"
        done="Saved."
        resetOnSuccess
        submit={save}
        beside={
          model === "user" && (
            <ActionButton confirmation="Remove your key?" run={remove}>
              Remove my key
            </ActionButton>
          )
        }
      >
        <div class="fields">
          <Field
            key={conflicts}
            label="API key"
            name="key"
            type="password"
            required
            hint="The key never enters a sandbox, and is not shown again."
          />
          <Field
            label="Gateway"
            name="url"
            initial={stored?.base_url}
            placeholder={stored?.bedrock ? "Amazon Bedrock" : "Anthropic's API"}
            hint={
              stored?.bedrock
                ? `Enter the secret key for ${stored.bedrock.access_key_id}. ` +
                  "To change the id, use berth model connect."
                : "The stored headers are kept if the host stays the same. " +
                  "For Bedrock, use berth model connect."
            }
          />
        </div>
      </Form>
    </Card>
  );
}
