import { useState } from "preact/hooks";
import { ApiError, call, useMe } from "../api";
import type { Connections } from "../types";
import { Action, Card, Field, Form } from "../ui";

const KEYS = { user: "Your sessions use your own key.", org: "Your sessions use the team's key." };

export function ModelKey({ connections, changed }: { connections: Connections; changed: () => void }) {
  const [scope, setScope] = useState<"user" | "org">("user");
  const [conflicts, setConflicts] = useState(0);
  const { model, model_keys } = connections;
  const stored = model_keys.find((key) => key.scope === scope);
  const save = async (field: (name: string) => string) => {
    const base_url = field("url").trim() || null;
    // The server keeps the stored gateway, unless it is told that the field was emptied.
    const replace = String(!base_url && !!stored?.base_url && !stored.bedrock);
    const options = new URLSearchParams({ replace, expected_url: stored?.url ?? "" });
    try {
      await call("PUT", `/connections/model/${scope}?${options}`, { key: field("key").trim(), base_url });
    } catch (error) {
      if (!(error instanceof ApiError && error.status === 409)) throw error;
      // The form is about to show another address, for which this key was not meant.
      setConflicts(conflicts + 1);
      throw new Error(
        `${error.message}. Paste the key again: it was cleared, so that it goes to no other address by mistake.`,
      );
    } finally {
      changed();
    }
  };
  return (
    <Card title="Model key">
      <p>{model ? KEYS[model] : "There is none yet, so only the shell agent can run."}</p>
      {model_keys.map((key) => (
        <p key={key.scope} class="muted">
          {key.scope === "user" ? "Your key" : "The team's key"} is sent only to <code>{key.url}</code>
          {key.header_names.length > 0 && `, with the headers ${key.header_names.join(", ")}`}.
        </p>
      ))}
      {useMe().role === "owner" && (
        <p>
          <label class="tick">
            <input
              type="checkbox"
              checked={scope === "org"}
              onChange={(event) => setScope(event.currentTarget.checked ? "org" : "user")}
            />{" "}
            For everyone who has none
          </label>
        </p>
      )}
      <Form
        button="Save key"
        done="Saved."
        clears
        submit={save}
        beside={
          model === "user" && (
            <Action ask="Remove your key?" run={() => call("DELETE", "/connections/model/user").then(changed)}>
              Remove mine
            </Action>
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
            hint="It never enters a sandbox, and is not shown again."
          />
          <Field
            label="Gateway"
            name="url"
            initial={stored?.base_url}
            placeholder={stored?.bedrock ? "Amazon Bedrock" : "Anthropic's API"}
            hint={
              stored?.bedrock
                ? `The key is the secret of ${stored.bedrock.access_key_id}. To change that, use berth model connect.`
                : "With the same host, the stored headers stay. For Bedrock, use berth model connect."
            }
          />
        </div>
      </Form>
    </Card>
  );
}
