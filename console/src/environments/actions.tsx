// What can be done to an environment as a whole.
import { Archive, ArchiveRestore, Copy, RefreshCw, Star, Trash2 } from "lucide-react";
import { useLocation } from "wouter";
import { api } from "../api/client";
import { forget } from "../storage";
import { ActionButton } from "../ui/button";
import { useCommands } from "../ui/commands";
import { confirm } from "../ui/confirm";
import { copyText } from "../ui/copy";
import { Menu, type MenuItem, runItem } from "../ui/menu";
import { toast } from "../ui/toast";
import { useCurrentUser } from "../user";
import type { Detail } from "./settings";

/** What stops working for others when an environment is archived, or no longer shared. */
export function dependents(environment: Detail, teamDefault?: string | null, withOwn = true) {
  const { routines = [], other_users_routines: others = 0 } = environment.used_by ?? {};
  const names = [...(withOwn ? routines : []), ...(others ? [`${others} of other users`] : [])];
  return [
    names.length > 0 && `These routines will fail until they are moved: ${names.join(", ")}.`,
    environment.shared &&
      teamDefault === environment.name &&
      "It is the team's default, so users who have not chosen one get their own default.",
  ].filter((sentence) => !!sentence);
}

export const rebuildItem = (environment: Detail): MenuItem => ({
  title: "Rebuild at the next start",
  icon: RefreshCw,
  confirmation: {
    title: `Discard the snapshots of “${environment.name}”?`,
    body: "The next session runs the setup script again, and so takes longer to start.",
    action: "Discard",
  },
  run: async () => {
    const path = { environment: environment.id };
    await api.post("/v1/environments/{environment}/rebuild", { path });
    toast("The next session runs the setup script again.");
  },
});

export function Actions({ environment, mayManage }: { environment: Detail; mayManage: boolean }) {
  const { id, name, archived } = environment;
  const path = { environment: id };
  const { user_id } = useCurrentUser();
  const [, navigate] = useLocation();
  const post = (action: "use" | "archive" | "unarchive") =>
    api.post(`/v1/environments/{environment}/${action}`, { path });
  const archive = async () => {
    // A routine may have been added since the page was fetched.
    const [current, team] = await Promise.all([
      api.get("/v1/environments/{environment}", { path }),
      api.get("/v1/team"),
    ]);
    const sentences = [
      "No new session can use it until it is unarchived.",
      current.default &&
        "Another environment will become your default, and it may allow more network access.",
      ...dependents(current, team.default_environment),
    ];
    const body = sentences.filter(Boolean).join(" ");
    if (await confirm({ title: `Archive “${name}”?`, body, action: "Archive" }))
      await post("archive");
  };
  const remove = async () => {
    await api.delete("/v1/environments/{environment}", { path });
    navigate("/environments");
    forget(user_id, id);
    toast(`${name} is deleted.`);
  };
  const main: MenuItem | false = archived
    ? mayManage && { title: "Unarchive", icon: ArchiveRestore, run: () => post("unarchive") }
    : !environment.default && { title: "Make it my default", icon: Star, run: () => post("use") };
  const items: (MenuItem | false)[] = [
    { title: "Copy id", icon: Copy, run: () => copyText(id).then(() => toast("Copied the id.")) },
    mayManage && !archived && rebuildItem(environment),
    mayManage && !archived && { title: "Archive", icon: Archive, run: archive },
    mayManage && {
      title: "Delete",
      icon: Trash2,
      danger: true,
      run: remove,
      confirmation: {
        title: `Delete “${name}”?`,
        body: "Its scripts, variables, credentials and snapshots are deleted with it.",
        action: "Delete",
      },
    },
  ];
  useCommands(
    [main, ...items].map(
      (item) => item && { title: item.title, group: "Environment", run: () => runItem(item) },
    ),
  );
  return (
    <>
      {main && (
        <ActionButton icon={main.icon} run={main.run}>
          {main.title}
        </ActionButton>
      )}
      <Menu label="Actions for the environment" items={items} />
    </>
  );
}
