import { api, CONSOLE_KEY, hasCode } from "../api/client";
import { queryClient } from "../api/queries";
import type { User } from "../api/types";
import { forget } from "../storage";

/** Ends this browser's sign-in, and forgets its user's drafts. Tokens made here keep working. */
export async function signOut() {
  const user = queryClient.getQueryData<{ user?: User }>(["user"])?.user;
  await api
    .delete("/v1/tokens/{id}", { path: { id: "current" }, query: { keep_dependents: true } })
    .catch((error) => hasCode(error, "unauthenticated") || Promise.reject(error));
  if (user) forget(user.user_id);
  localStorage.removeItem(CONSOLE_KEY);
  sessionStorage.clear();
  location.assign("/");
}
