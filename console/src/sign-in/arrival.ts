// What the address that the console was opened at says about signing in, and the way back from the
// identity provider to the page that the user wanted.
import { api, ApiError } from "../api/client";

const BACK = "back";

/** Why a sign-in with the identity provider failed, by the `sign-in` query parameter. */
const FAILURES = new Map(
  Object.entries({
    denied:
      "Your account may not use this berth server. Ask an owner which group or domain you need.",
    unverified:
      "Your email address is not verified by your identity provider. Verify it there, or " +
      "ask the server's operator about --oidc-trust-email.",
    "no-email":
      "Your identity provider sent no email address. Ask the server's operator to have it send one.",
    taken:
      "Your email address belongs to another account here. " +
      "Sign in with that account, or ask an owner.",
    disabled: "Your user is disabled. Ask an owner to enable it.",
    failed:
      "Signing in did not work. Try again. If it still fails, the server's log has the cause.",
  }),
);

/** Call this before leaving for the identity provider, which sends the browser back to `/`. */
export const rememberPage = () =>
  sessionStorage.setItem(BACK, location.pathname + location.search + location.hash);

/** `berth open` and the identity provider's callback put a link's token in the fragment. */
export const linkToken = () => new URLSearchParams(location.hash.slice(1)).get("link");

/** Exchanges a token for the browser's own sign-in. `refusal` is the message for a wrong token. */
export async function signIn(token: string, refusal: string) {
  // A header cannot hold other characters, and no token has them.
  if (!/^[!-~]+$/.test(token)) throw new Error(refusal);
  await api.post("/v1/sign-in/browser", { token }).catch((error: Error) => {
    throw error instanceof ApiError && error.status === 401 ? new Error(refusal) : error;
  });
}

/** Uses and removes what the address says. Resolves to the reason if signing in has failed. */
export async function arrive(): Promise<Error | undefined> {
  const token = linkToken();
  const failure = FAILURES.get(new URLSearchParams(location.search).get("sign-in") ?? "");
  if (!token && !failure) return;
  const back = location.pathname === "/" ? sessionStorage.getItem(BACK) : null;
  sessionStorage.removeItem(BACK);
  const here = location.pathname + (failure ? "" : location.search);
  history.replaceState(null, "", location.origin + (back ?? here));
  if (!token) return new Error(failure);
  return signIn(token, "This sign-in link has expired or has been used.").then(
    () => undefined,
    (error: Error) => error,
  );
}
