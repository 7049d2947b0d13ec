// Revoking a token, after saying what will stop working.
import { useState } from "react";
import { api } from "../api/client";
import type { Schemas, Token, User } from "../api/types";
import { confirm } from "../ui/confirm";
import { Checkbox } from "../ui/fields";

const DEPENDENTS: Record<Schemas["DependentKind"], (name: string) => string> = {
  api: (name) => `The token ${name}`,
  browser: (name) => `A signed-in browser (${name})`,
  link: () => "An unused sign-in link",
  routine_token: (name) => `The token of the routine ${name}`,
  pool_secret: (name) => `A secret of the pool ${name}, so the runners that use it exit`,
};

/** The names that the server gives to the token in its own `client.json`. */
const SERVER_TOKENS = ["first", "client.json"];

export const isServerToken = (token: Token, user: User) =>
  user.email === "owner@localhost" && SERVER_TOKENS.includes(token.name);

function Dependents(props: { all: Schemas["Dependent"][]; onKeep: (keep: boolean) => void }) {
  const [keep, setKeep] = useState(false);
  const onChange = (value: boolean) => {
    setKeep(value);
    props.onKeep(value);
  };
  return (
    <>
      <div>
        These were created with it, and {keep ? "keep working" : "stop working too"}:
        <ul className="settings-list">
          {props.all.map(({ id, kind, name }) => (
            <li key={id}>{DEPENDENTS[kind](name)}</li>
          ))}
        </ul>
      </div>
      <Checkbox
        label="Keep them, because this token has not leaked"
        name="keep"
        value={keep}
        onChange={onChange}
      />
    </>
  );
}

/** Resolves to the ids of all that was revoked, which are none if the user says no. */
export async function revoke(token: Token, user: User): Promise<string[]> {
  const path = { id: token.token_id };
  const [dependents, tokens, { oidc }] = await Promise.all([
    api.get("/v1/tokens/{id}/dependents", { path }),
    api.get("/v1/tokens"),
    api.get("/v1/sign-in"),
  ]);
  const ids = [token.token_id, ...dependents.map(({ id }) => id)];
  const isApi = token.kind === "api";
  const isLast = !tokens.some((other) => other.kind === "api" && !ids.includes(other.token_id));
  const terminal = isServerToken(token, user)
    ? "The terminal on the server's machine uses this token. Its berth commands will be refused " +
      "until you sign it in again, or restart the server."
    : isApi &&
      token.made_current &&
      "This browser was signed in with this token, so your terminal probably uses it. This " +
        "browser stays signed in.";
  let keep_dependents = false;
  const isConfirmed = await confirm({
    title: isApi ? `Revoke the token “${token.name}”?` : `Sign out ${token.name}?`,
    action: terminal ? "Revoke and sign the terminal out" : isApi ? "Revoke" : "Sign out",
    body: (
      <div className="stack">
        <p>{isApi ? "Whatever uses it is refused at once." : "It will have to sign in again."}</p>
        {terminal && <p className="callout warn">{terminal}</p>}
        {isApi && isLast && !oidc && (
          <p className="callout warn">
            You would have no token left to sign in with. Create another first.
          </p>
        )}
        {dependents.length > 0 && (
          <Dependents all={dependents} onKeep={(keep) => (keep_dependents = keep)} />
        )}
      </div>
    ),
  });
  if (!isConfirmed) return [];
  await api.delete("/v1/tokens/{id}", { path, query: { keep_dependents } });
  return keep_dependents ? [token.token_id] : ids;
}
