// The two round trips through GitHub: creating an App, and linking an account to it.
//
// A code is accepted only with the state that this tab made. Otherwise a link that someone passed
// on could tie their GitHub account to this user.
import { useEffect, useRef, useState } from "react";
import { Link, Redirect, useLocation } from "wouter";
import { api } from "../api/client";
import type { Schemas } from "../api/types";
import { Button } from "../ui/button";
import { ErrorMessage } from "../ui/error";
import { Loading, Page } from "../ui/layout";
import { toast } from "../ui/toast";

export const CALLBACK_PATH = "/settings/github/callback";
/** The server lets only this page post a form. */
export const CREATE_PATH = "/settings/github/create";

const KEY = "github trip";
const APPS_PAGE = "/team/server";

interface Trip {
  host: string;
  state: string;
  /** Present when an account is being linked. */
  code_verifier?: string;
  /** The form that has yet to be posted. */
  form?: { action: string; manifest: string };
}

const currentTrip = (): Trip | null => JSON.parse(sessionStorage.getItem(KEY) ?? "null");
const store = (trip: Trip) => sessionStorage.setItem(KEY, JSON.stringify(trip));

function addState({ url, callback_url }: { url: string; callback_url: string }) {
  const { origin } = new URL(callback_url);
  if (origin !== location.origin) {
    throw new Error(`GitHub will send you back to ${origin}. Open the console there to do this.`);
  }
  const state = crypto.getRandomValues(new BigUint64Array(4)).join("-");
  const address = new URL(url);
  address.searchParams.set("state", state);
  return { state, url: address.href };
}

export async function linkAccount(host: string) {
  const request = await api.get("/v1/connections/github/{host}/authorisation", { path: { host } });
  const { state, url } = addState(request);
  store({ host, state, code_verifier: request.code_verifier });
  location.assign(url);
}

export function createApp(host: string, form: Schemas["ManifestForm"]) {
  const { state, url } = addState(form);
  store({ host, state, form: { action: url, manifest: form.manifest } });
  location.assign(CREATE_PATH);
}

export function GitHubCreate() {
  const [trip] = useState(currentTrip);
  const element = useRef<HTMLFormElement>(null);
  useEffect(() => {
    if (!trip?.form) return;
    // Coming back to this page must not post the form again.
    store({ ...trip, form: undefined });
    element.current?.submit();
  }, [trip]);
  if (!trip?.form) return <Redirect to={APPS_PAGE} replace />;
  return (
    <Page title="Create a GitHub App" description={`You confirm the App on ${trip.host}.`}>
      <form ref={element} method="post" action={trip.form.action}>
        <input type="hidden" name="manifest" value={trip.form.manifest} />
        <Button type="submit" kind="primary">
          Continue to GitHub
        </Button>
      </form>
    </Page>
  );
}

/** Hands the code in the address to the server, and returns the page to go on to. */
async function finish(): Promise<string> {
  const [trip, query] = [currentTrip(), new URLSearchParams(location.search)];
  history.replaceState(null, "", CALLBACK_PATH);
  if (!trip || trip.state !== query.get("state")) {
    throw new Error("This tab did not ask GitHub for this, so nothing was changed. Start again.");
  }
  sessionStorage.removeItem(KEY);
  const { host, code_verifier } = trip;
  const code = query.get("code");
  if (!code) throw new Error("The request was not approved on GitHub, so nothing was changed.");
  if (!code_verifier) {
    const app = await api.put("/v1/github/apps/{host}", { path: { host }, body: { code } });
    toast(`${app.name} is registered. Install it on your repositories next.`);
    return APPS_PAGE;
  }
  const body = { code, code_verifier, console: true };
  const app = await api.put("/v1/connections/github/{host}", { path: { host }, body });
  toast(`You are linked to ${app.linked} on ${host}.`);
  return "/settings#github";
}

export function GitHubCallback() {
  const [, navigate] = useLocation();
  const [error, setError] = useState<Error>();
  const result = useRef<Promise<void>>(null);
  useEffect(() => {
    result.current ??= finish().then((page) => navigate(page, { replace: true }), setError);
  }, [navigate]);
  return (
    <Page title="GitHub">
      {error ? (
        <ErrorMessage error={error}>
          <Link className="button small" href="/settings#github">
            Back to Settings
          </Link>
        </ErrorMessage>
      ) : (
        <Loading />
      )}
    </Page>
  );
}
