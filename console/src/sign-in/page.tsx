// The sign-in page.
import { type FormEvent, useState } from "react";
import type { Path } from "../api/client";
import { useGet } from "../api/queries";
import type { User } from "../api/types";
import { useTitle } from "../shell/title";
import { useAction } from "../ui/action";
import { Button } from "../ui/button";
import { Copy } from "../ui/copy";
import { ErrorMessage } from "../ui/error";
import { TextField } from "../ui/fields";
import { rememberPage, signIn } from "./arrival";
import "./sign-in.css";

const REFUSAL = "This token is not valid here, or has expired. An owner can give you another.";

function TokenForm({ isPrimary }: { isPrimary: boolean }) {
  const [token, setToken] = useState("");
  const action = useAction();
  const onSubmit = (event: FormEvent) => {
    event.preventDefault();
    action.run(() => signIn(token.trim(), REFUSAL));
  };
  const onChange = (text: string) => {
    setToken(text);
    action.clear();
  };
  return (
    <form className="stack" onSubmit={onSubmit}>
      <TextField
        label="Token"
        name="token"
        type="password"
        required
        {...{ value: token, onChange, error: action.error }}
      />
      <Button type="submit" kind={isPrimary ? "primary" : undefined} aria-busy={action.isBusy}>
        Sign in
      </Button>
    </form>
  );
}

interface Props {
  failure?: Error;
  /** The user whose sign-in ended while this tab was open. */
  lapsed?: User;
}

export function SignInPage({ failure, lapsed }: Props) {
  useTitle("Sign in");
  const options = useGet("/v1/sign-in");
  const hasProvider = !!options.data?.oidc;
  if (options.isPending) return null;
  return (
    <main className="sign-in">
      <div>
        <header>
          <img src="/assets/icon.svg" alt="" width={40} height={40} />
          <h1>{lapsed ? "Sign in again" : "Sign in to berth"}</h1>
          <p className="muted">
            {lapsed
              ? `This browser is no longer signed in as ${lapsed.email}. What you typed is kept.`
              : location.host}
          </p>
        </header>
        <ErrorMessage error={failure ?? options.error} />
        {hasProvider && (
          <>
            <a
              className="button primary"
              href={"/v1/sign-in/oidc" satisfies Path<"get">}
              onClick={rememberPage}
            >
              Sign in with your company account
            </a>
            <p className="sign-in-or">or</p>
          </>
        )}
        <TokenForm isPrimary={!hasProvider} />
        <p className="sign-in-or">or from a signed-in terminal</p>
        <Copy text="berth open" label="the command" />
      </div>
    </main>
  );
}
