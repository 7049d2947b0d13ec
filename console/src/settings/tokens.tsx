// The card for the user's API tokens and signed-in browsers.
import { AppWindow, Plus, SquareTerminal } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Token } from "../api/types";
import { ActionButton, Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { Copy } from "../ui/copy";
import { SelectField, TextField } from "../ui/fields";
import { useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Badge, Card, Loaded } from "../ui/layout";
import { Row, Rows } from "../ui/rows";
import { ShownOnce, useShownOnce } from "../ui/shown-once";
import { Age } from "../ui/time";
import { useCurrentUser } from "../user";
import { isServerToken, revoke } from "./revoke";

const LIFETIMES = [
  ...[7, 30, 90, 365].map((days) => ({ value: String(days), title: `${days} days` })),
  { value: "never", title: "Never" },
];

function TokenForm({ onClose }: Closable) {
  const secrets = useShownOnce("tokens");
  const form = useForm("token", { name: "", days: "30" });
  const submit = async ({ name, days }: typeof form.values) => {
    const seconds = days === "never" ? null : Number(days) * 86_400;
    const body = { name: name.trim(), expires_in_secs: seconds };
    const { token_id, token, created_at, expires_at } = await api.post("/v1/tokens", { body });
    const life = expires_at ? Date.parse(expires_at) - Date.parse(created_at) : Infinity;
    const isCutShort = life < (seconds ?? Infinity) * 1000 - 60_000;
    secrets.show({
      id: token_id,
      label: `the token ${body.name}`,
      secret: token!,
      advice: isCutShort
        ? "It expires sooner than you asked, with the token that signed this browser in."
        : undefined,
    });
  };
  return (
    <FormDialog title="New token" button="Create token" {...{ form, submit, onClose }}>
      <div className="fields">
        <TextField label="Token name" required placeholder="ci" {...form.field("name")} />
        <SelectField label="Expires after" options={LIFETIMES} {...form.field("days")} />
      </div>
      <div className="field">
        <small>A terminal needs no token. Run this there, and approve it here:</small>
        <Copy text={`berth login ${location.origin}`} label="the command" />
      </div>
    </FormDialog>
  );
}

export function Tokens() {
  const me = useCurrentUser();
  const tokens = useGet("/v1/tokens");
  const secrets = useShownOnce("tokens");
  const [isAdding, setAdding] = useState(false);
  useCommands([{ group: "Settings", title: "New token", run: () => setAdding(true) }]);
  const row = (token: Token) => {
    const { token_id, name, kind, current, created_at, expires_at } = token;
    const verb = kind === "api" ? "Revoke" : "Sign out";
    return (
      <Row
        key={token_id}
        icon={kind === "api" ? SquareTerminal : AppWindow}
        title={name}
        badge={
          current ? (
            <Badge tone="good">This browser</Badge>
          ) : (
            isServerToken(token, me) && <Badge>The server's terminal</Badge>
          )
        }
        notes={[
          <>
            {kind === "api" ? "Created" : "Signed in"} <Age time={created_at} />
          </>,
          expires_at ? (
            <>
              Expires <Age time={expires_at} />
            </>
          ) : (
            "Never expires"
          ),
          <code>{token_id}</code>,
        ]}
      >
        {!current && (
          <ActionButton
            small
            aria-label={`${verb} ${name}`}
            run={async () => (await revoke(token, me)).forEach(secrets.hide)}
          >
            {verb}
          </ActionButton>
        )}
      </Row>
    );
  };
  return (
    <Card
      id="tokens"
      title="Tokens and browsers"
      description="Everything that can act as you."
      actions={
        <Button icon={Plus} onClick={() => setAdding(true)}>
          New token
        </Button>
      }
    >
      <ShownOnce secrets={secrets} />
      <Loaded from={tokens}>{(all) => <Rows>{all.map(row)}</Rows>}</Loaded>
      {isAdding && <TokenForm onClose={() => setAdding(false)} />}
    </Card>
  );
}
