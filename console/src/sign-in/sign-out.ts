import { api, CONSOLE_KEY, hasCode } from "../api/client";
import { queryClient } from "../api/queries";
import type { User } from "../api/types";
import { forget } from "../storage";
import { confirm } from "../ui/confirm";

async function askFirst() {
  const [tokens, { oidc }] = await Promise.all([api.get("/v1/tokens"), api.get("/v1/sign-in")]);
  const hasWayBack = oidc || tokens.some(({ kind }) => kind === "api");
  const body =
    "This browser forgets your unsent messages, comments and edits. Your sessions keep running." +
    (hasWayBack
      ? ""
      : " You have no token to sign in with again, so create one in Settings first.");
  return confirm({ title: "Sign out?", body, action: "Sign out", isDestructive: !hasWayBack });
}

/** Ends this browser's sign-in, and forgets its user's drafts. Tokens made here keep working. */
export async function signOut() {
  const user = queryClient.getQueryData<{ user?: User }>(["user"])?.user;
  if (!(await askFirst())) return;
  await api
    .delete("/v1/tokens/{id}", { path: { id: "current" }, query: { keep_dependents: true } })
    .catch((error) => hasCode(error, "unauthenticated") || Promise.reject(error));
  if (user) forget(user.user_id);
  localStorage.removeItem(CONSOLE_KEY);
  sessionStorage.clear();
  location.assign("/");
}
