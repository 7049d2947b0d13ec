// The card for the user's model key and the team's.
import { KeyRound, Trash2, Users } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import type { Connections, Schemas } from "../api/types";
import { ActionButton, Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { Badge, Card } from "../ui/layout";
import { Row, Rows } from "../ui/rows";
import { useCurrentUser } from "../user";
import { ModelForm } from "./model-form";
import "./settings.css";

type Scope = Schemas["ModelScope"];

function describe({ url, bedrock, header_names }: Schemas["ModelKey"]) {
  return [
    `Sent only to ${url}`,
    bedrock && `Amazon Bedrock, as ${bedrock.access_key_id}`,
    header_names.length > 0 && `With the headers ${header_names.join(", ")}`,
  ];
}

export function ModelKeys({ connections }: { connections: Connections }) {
  const { model, model_keys, has_team_model_key } = connections;
  const isOwner = useCurrentUser().role === "owner";
  const [editing, setEditing] = useState<Scope>();
  const stored = (scope: Scope) => model_keys.find((key) => key.scope === scope);
  useCommands([
    { group: "Settings", title: "Set your model key", run: () => setEditing("user") },
    isOwner && { group: "Settings", title: "Set the team's key", run: () => setEditing("org") },
  ]);
  const afterRemoval = {
    user: has_team_model_key
      ? "Your sessions will use the team's key."
      : "Your sessions will not reach the model until you add another.",
    org: "The sessions of users who have no key of their own will not reach the model.",
  };
  const row = (scope: Scope, title: string, otherwise: string) => {
    const [key, name] = [stored(scope), title.toLowerCase()];
    const verb = key ? "Replace" : "Add";
    return (
      <Row
        icon={scope === "org" ? Users : KeyRound}
        title={title}
        badge={model === scope && <Badge tone="good">In use</Badge>}
        notes={key ? describe(key) : [otherwise]}
      >
        {(isOwner || scope === "user") && (
          <Button small aria-label={`${verb} ${name}`} onClick={() => setEditing(scope)}>
            {verb}
          </Button>
        )}
        {key && (
          <ActionButton
            kind="ghost"
            small
            icon={Trash2}
            label={`Remove ${name}`}
            confirmation={{ title: `Remove ${name}?`, body: afterRemoval[scope], action: "Remove" }}
            run={() => api.delete("/v1/connections/model/{scope}", { path: { scope } })}
          />
        )}
      </Row>
    );
  };
  return (
    <Card
      id="model"
      title="Model key"
      description={
        model
          ? `Your sessions use ${model === "org" ? "the team's key" : "your own key"}.`
          : "No model key is stored, so only the shell agent can run."
      }
    >
      <Rows>
        {row("user", "Your key", "Not set")}
        {(isOwner || has_team_model_key) &&
          row(
            "org",
            "The team's key",
            `${has_team_model_key ? "Set by an owner" : "Not set"}. It serves users who have no key`,
          )}
      </Rows>
      {editing && (
        <ModelForm scope={editing} stored={stored(editing)} onClose={() => setEditing(undefined)} />
      )}
    </Card>
  );
}
