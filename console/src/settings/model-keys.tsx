// The card for the user's model keys and the team's.
import { KeyRound, Plus, Trash2, Users } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import type { Connections, Schemas } from "../api/types";
import { ActionButton, Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { Badge, Card } from "../ui/layout";
import { Row, Rows } from "../ui/rows";
import { keyName, ModelForm } from "./model-form";
import { providerTitle } from "./providers";
import "./settings.css";

type Key = Schemas["ModelKey"];

function describe({ scope, url, has_key, bedrock, vertex, model, free, header_names }: Key) {
  return [
    scope === "org" && "The team's",
    has_key ? `Sent only to ${url}` : url,
    bedrock?.access_key_id && `As ${bedrock.access_key_id}`,
    bedrock?.host_role && "With the host's role",
    vertex?.project && `In ${vertex.project}`,
    model,
    free && "Free",
    header_names.length > 0 && `With the headers ${header_names.join(", ")}`,
  ];
}

export function ModelKeys({ connections }: { connections: Connections }) {
  const { model_keys: keys, model_providers } = connections;
  const [editing, setEditing] = useState<{ stored?: Key }>();
  useCommands([{ group: "Settings", title: "Add a model key", run: () => setEditing({}) }]);
  const row = (key: Key) => {
    const { scope, provider } = key;
    const name = keyName(key);
    const hasRival = keys.some((other) => other !== key && other.scope === scope);
    const body =
      scope === "org"
        ? "Sessions that use it will not reach the model."
        : "Your sessions that use it will get the team's key for this provider, if there is one.";
    return (
      <Row
        key={`${scope} ${provider}`}
        icon={scope === "org" ? Users : KeyRound}
        title={providerTitle(provider)}
        badge={key.preferred && hasRival && <Badge tone="good">Preferred</Badge>}
        notes={describe(key)}
      >
        <Button small aria-label={`Edit ${name}`} onClick={() => setEditing({ stored: key })}>
          Edit
        </Button>
        <ActionButton
          kind="ghost"
          small
          icon={Trash2}
          label={`Remove ${name}`}
          confirmation={{ title: `Remove ${name}?`, body, action: "Remove" }}
          run={() =>
            api.delete("/v1/connections/model/{scope}", { path: { scope }, query: { provider } })
          }
        />
      </Row>
    );
  };
  const teams = model_providers.filter((one) => !keys.some((key) => key.provider === one));
  return (
    <Card
      id="model"
      title="Model keys"
      description={
        model_providers.length > 0
          ? "A session uses the provider that suits its agent and its model."
          : "No model key is stored, so only the shell agent can run."
      }
      actions={
        <Button icon={Plus} onClick={() => setEditing({})}>
          Add a key
        </Button>
      }
    >
      <Rows>
        {keys.map(row)}
        {teams.map((one) => (
          <Row
            key={one}
            icon={Users}
            title={providerTitle(one)}
            notes={["The team's", "Set by an owner"]}
          />
        ))}
      </Rows>
      {editing && <ModelForm {...editing} keys={keys} onClose={() => setEditing(undefined)} />}
    </Card>
  );
}
