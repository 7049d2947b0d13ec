// Finds out who is signed in, and shows the sign-in page while nobody is.
import { useQuery } from "@tanstack/react-query";
import { Activity, useEffect, useState } from "react";
import { api, ApiError, CONSOLE_KEY, SIGNED_OUT } from "../api/client";
import { queryClient } from "../api/queries";
import type { User } from "../api/types";
import { type Children, Loaded } from "../ui/layout";
import { CurrentUser } from "../user";
import { arrive, linkToken } from "./arrival";
import { SignInPage } from "./page";

const USER = ["user"];
const arrival = arrive();

async function authenticate(): Promise<{ user?: User; failure?: Error }> {
  const failure = await arrival;
  return api.get("/v1/me").then(
    (user) => ({ user }),
    (error) =>
      error instanceof ApiError && error.status === 401 ? { failure } : Promise.reject(error),
  );
}

/** Joins a check that is under way, because that check's own refusal also calls this. */
const check = () => queryClient.refetchQueries({ queryKey: USER }, { cancelRefetch: false });

addEventListener(SIGNED_OUT, check);
addEventListener("storage", ({ key }) => key === CONSOLE_KEY && check());
// A link that is opened in a tab of the same page changes only the fragment.
addEventListener("hashchange", () => linkToken() && location.reload());

export function SignedIn({ children }: Children) {
  const authentication = useQuery({ queryKey: USER, queryFn: authenticate });
  const { user, failure } = authentication.data ?? {};
  const [known, setKnown] = useState<User>();
  const isSomeoneElse = !!user && !!known && user.user_id !== known.user_id;
  if (user && user !== known && !isSomeoneElse) setKnown(user);
  // Nothing that was loaded for one user may be shown to the next.
  useEffect(() => void (isSomeoneElse && location.reload()), [isSomeoneElse]);
  if (!authentication.data) return <Loaded from={authentication}>{() => null}</Loaded>;
  return (
    <>
      {!user && <SignInPage failure={known ? undefined : failure} lapsed={known} />}
      {known && (
        // The page is kept, with all that was typed in it, until its user has signed in again.
        <Activity mode={user && !isSomeoneElse ? "visible" : "hidden"}>
          <CurrentUser value={known}>{children}</CurrentUser>
        </Activity>
      )}
    </>
  );
}
