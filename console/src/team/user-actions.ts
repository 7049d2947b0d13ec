// What an owner can do to a user, and what each action asks first.
import { api } from "../api/client";
import type { Schemas, User } from "../api/types";
import type { MenuItem } from "../ui/menu";
import { useShownOnce } from "../ui/shown-once";
import { toast } from "../ui/toast";
import { useCurrentUser } from "../user";

export function useUserTokens() {
  const secrets = useShownOnce("users");
  const show = (id: string, email: string, secret: string) => {
    const advice = `They sign in with it at ${location.origin}.`;
    secrets.show({ id, label: `the token of ${email}`, secret, advice });
  };
  return { secrets, show };
}

/** Returns the menu for a user other than the first owner, who cannot be changed. */
export function useUserActions() {
  const me = useCurrentUser();
  const { secrets, show } = useUserTokens();
  return ({ user_id, email, role, disabled }: User): (MenuItem | "separator" | false)[] => {
    const isMe = user_id === me.user_id;
    const change = (body: Schemas["UserChange"]) =>
      api.put("/v1/users/{user}", { path: { user: user_id }, body });
    const create = async (replace: boolean) => {
      const body = { name: "replacement", user: user_id, replace };
      show(user_id, email, (await api.post("/v1/tokens", { body })).token!);
    };
    const replaceTokens = {
      title: "New token",
      run: () => create(true),
      confirmation: {
        title: `Give ${email} a new token?`,
        body:
          "Any tokens that they have are revoked, and their browsers are signed out. The routine " +
          "tokens and pool secrets that were created with those stop working too.",
        action: "Replace their tokens",
      },
    };
    const enable = async () => {
      await change({ disabled: false });
      toast(`${email} is enabled, and has no token.`, {
        title: "Create one",
        run: () => create(false),
      });
    };
    if (disabled) return [{ title: "Enable", run: enable }];
    const promote = {
      title: "Make owner",
      run: () => change({ role: "owner" }),
      confirmation: {
        title: `Make ${email} an owner?`,
        body:
          "Owners manage users, pools, shared environments and the team's key, and read the " +
          "audit log. No ceiling applies to them.",
        action: "Make owner",
        isDestructive: false,
      },
    };
    const demote = {
      title: "Make member",
      run: () => change({ role: "member" }),
      confirmation: {
        title: isMe ? "Make yourself a member?" : `Make ${email} a member?`,
        body:
          `The pool secrets that ${isMe ? "you" : "they"} created are revoked, so the runners ` +
          `that use them exit.${isMe ? " Only another owner can give you this page back." : ""}`,
        action: "Make member",
      },
    };
    const disable = {
      title: "Disable",
      danger: true,
      run: () => change({ disabled: true }).then(() => secrets.hide(user_id)),
      confirmation: {
        title: `Disable ${email}?`,
        body:
          "This revokes their tokens and the pool secrets that they created, archives their " +
          "sessions, pauses their routines and removes their webhooks.",
        action: "Disable",
      },
    };
    const byRole = role === "owner" ? demote : promote;
    return isMe ? [byRole] : [byRole, replaceTokens, "separator", disable];
  };
}
