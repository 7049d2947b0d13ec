// The sign-in page, and the page that approves `berth login` in a terminal.
import { useState } from "preact/hooks";
import { api, type Path } from "../api/client";
import { useCurrentUser, useGet } from "../hooks";
import { Copy } from "../ui/copy";
import { Field, type FieldReader, Form } from "../ui/form";
import { Card, Empty, ErrorMessage, Page } from "../ui/layout";

/** Why a sign-in with the identity provider failed, by the `sign-in` query parameter. */
const FAILURES = new Map([
  [
    "denied",
    "Your account may not use this berth server. Ask an owner which group or domain you need.",
  ],
  [
    "unverified",
    "Your email address is not verified by your identity provider. Verify it there, or " +
      "ask the server's operator about --oidc-trust-email.",
  ],
  [
    "no-email",
    "Your identity provider sent no email address. Ask the server's operator to have it send one.",
  ],
  [
    "taken",
    "Your email address belongs to another account here. " +
      "Sign in with that account, or ask an owner.",
  ],
  ["disabled", "Your user is disabled. Ask an owner to enable it."],
  [
    "failed",
    "Signing in did not work. Try again. If it still fails, the server's log has the cause.",
  ],
]);

export function SignIn({ linkError }: { linkError?: Error }) {
  const options = useGet("/v1/sign-in");
  const failure = FAILURES.get(new URLSearchParams(location.search).get("sign-in") ?? "");
  const withToken = async (field: FieldReader) => {
    await api.post("/v1/sign-in/browser", { token: field("token").trim() });
    location.replace(location.pathname);
  };
  return (
    <main class="narrow">
      <img src="/assets/icon.svg" alt="" width={44} height={44} />
      <Page title="Sign in">
        <ErrorMessage error={failure ? new Error(failure) : (linkError ?? options.error)} />
        {options.data?.oidc && (
          <p>
            <a
              class="button primary"
              href={"/v1/sign-in/oidc" satisfies Path<"get">}
              onClick={() => sessionStorage.setItem("back", location.pathname)}
            >
              Sign in with your company account
            </a>
          </p>
        )}
        <Card title="From a terminal">
          <Copy text="berth open" label="the command" />
        </Card>
        <Card title="With a token">
          <Form button="Sign in" submit={withToken}>
            <Field label="Token" name="token" type="password" required />
          </Form>
        </Card>
      </Page>
    </main>
  );
}

export function Approve({ digest }: { digest: string }) {
  const [isDone, setDone] = useState(false);
  const me = useCurrentUser();
  const approve = async (field: FieldReader) => {
    await api.post("/v1/tokens", {
      body: { name: field("name"), digest: `sha256:${digest}`, expires_in_secs: 30 * 86_400 },
    });
    setDone(true);
  };
  return (
    <Page title="Sign in a terminal">
      {isDone ? (
        <Empty>The terminal is signed in. You can close this page.</Empty>
      ) : (
        <Card title={`Code ${digest.slice(0, 8).toUpperCase()}`}>
          <p>
            Approve only if you have just run <code>berth login</code> yourself, and it shows this
            code. That terminal can then act as {me.email} for 30 days. If someone sent you this
            link, close it.
          </p>
          <Form button="Approve" submit={approve}>
            <Field label="Name for this terminal" name="name" initial="terminal" required />
          </Form>
        </Card>
      )}
    </Page>
  );
}
