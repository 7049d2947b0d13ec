import { useState } from "preact/hooks";
import { call, useLoad, useMe } from "../api";
import { Card, Copy, Empty, Field, Form, Page, Problem } from "../ui";

const FAILURES = new Map([
  ["denied", "Your account may not use this berth. Ask an owner which group or domain you need."],
  [
    "unverified",
    "Your email address is not verified by your identity provider. Verify it there, or ask the server's operator about --oidc-trust-email.",
  ],
  ["no-email", "Your identity provider sent no email address. Ask the server's operator to have it send one."],
  ["taken", "Your email address belongs to another account here. Sign in with that account, or ask an owner."],
  ["disabled", "Your user is disabled. Ask an owner to enable it."],
  ["failed", "Signing in did not work. Try again. If it goes on, the server's log has the cause."],
]);

export function SignIn({ refusal }: { refusal: string }) {
  const options = useLoad<{ oidc: boolean }>("/sign-in");
  const failure = FAILURES.get(new URLSearchParams(location.search).get("sign-in") ?? "") ?? refusal;
  const withToken = async (field: (name: string) => string) => {
    await call("POST", "/sign-in/browser", undefined, { authorization: `Bearer ${field("token").trim()}` });
    location.replace(location.pathname);
  };
  return (
    <main class="narrow">
      <img src="/assets/icon.svg" alt="" width={44} height={44} />
      <Page title="Sign in">
        <Problem error={failure ? new Error(failure) : options.error} />
        {options.data?.oidc && (
          <p>
            <a
              class="button primary"
              href="/v1/sign-in/oidc"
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
  const me = useMe();
  const approve = (field: (name: string) => string) =>
    call("POST", "/tokens", { name: field("name"), digest: `sha256:${digest}`, expires_in_secs: 30 * 86_400 }).then(
      () => setDone(true),
    );
  return (
    <Page title="Sign a terminal in">
      {isDone ? (
        <Empty>The terminal is signed in. You can close this page.</Empty>
      ) : (
        <Card title={`Code ${digest.slice(0, 8).toUpperCase()}`}>
          <p>
            Approve only if you have just run <code>berth login</code> yourself, and it shows this code. That terminal
            can then act as {me.email} for 30 days. If someone sent you this link, close it.
          </p>
          <Form button="Approve" submit={approve}>
            <Field label="A name for it" name="name" initial="terminal" required />
          </Form>
        </Card>
      )}
    </Page>
  );
}
