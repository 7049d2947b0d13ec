// Finds out who is signed in.
import { useQuery } from "@tanstack/react-query";
import { api } from "../api/client";
import { type Children, Loaded } from "../ui/layout";
import { CurrentUser } from "../user";

/** `berth open` puts a sign-in link's token in the URL's fragment. */
async function authenticate() {
  const token = new URLSearchParams(location.hash.slice(1)).get("link");
  if (token) {
    history.replaceState(null, "", location.pathname);
    await api.post("/v1/sign-in/browser", { token });
  }
  return api.get("/v1/me");
}

export function SignedIn({ children }: Children) {
  const me = useQuery({ queryKey: ["user"], queryFn: authenticate, meta: { isCostly: true } });
  return <Loaded from={me}>{(user) => <CurrentUser value={user}>{children}</CurrentUser>}</Loaded>;
}
