// The round trip through a connector's authorization server.
//
// Only the tab that began a sign-in has its `flow`, so a link that someone passes on finishes nothing.
import { useEffect, useRef, useState } from "react";
import { Link, useLocation } from "wouter";
import { api } from "../api/client";
import type { Schemas } from "../api/types";
import { ErrorMessage } from "../ui/error";
import { Loading, Page } from "../ui/layout";
import { toast } from "../ui/toast";

export const CONNECTOR_CALLBACK_PATH = "/settings/connectors/callback";
export const redirectUri = () => location.origin + CONNECTOR_CALLBACK_PATH;

const KEY = "connector sign-in";
const CARD = "/settings#connectors";

/** Leaves the console for the authorization server's page. */
export async function signIn(request: Omit<Schemas["NewConnectorSignIn"], "redirect_uri">) {
  const body = { ...request, redirect_uri: redirectUri() };
  const { url, flow } = await api.post("/v1/connector-sign-ins", { body });
  sessionStorage.setItem(KEY, flow);
  location.assign(url);
}

async function finish() {
  const [flow, query] = [sessionStorage.getItem(KEY), location.search.slice(1)];
  history.replaceState(null, "", CONNECTOR_CALLBACK_PATH);
  if (!flow) throw new Error("This tab began no sign-in, so nothing was changed. Start again.");
  sessionStorage.removeItem(KEY);
  const { name } = await api.post("/v1/connector-sign-ins/finish", { body: { flow, query } });
  toast(`You are signed in to ${name}.`);
}

export function ConnectorCallback() {
  const [, navigate] = useLocation();
  const [error, setError] = useState<Error>();
  const result = useRef<Promise<void>>(null);
  useEffect(() => {
    result.current ??= finish().then(() => navigate(CARD, { replace: true }), setError);
  }, [navigate]);
  return (
    <Page title="Sign in to a connector">
      {error ? (
        <ErrorMessage error={error}>
          <Link className="button small" href={CARD}>
            Back to Settings
          </Link>
        </ErrorMessage>
      ) : (
        <Loading />
      )}
    </Page>
  );
}
