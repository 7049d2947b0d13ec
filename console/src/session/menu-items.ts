// What a user can do with a session, for its menu and for the command palette.
import {
  Archive,
  ArchiveRestore,
  FolderPlus,
  Gauge,
  GitFork,
  Info,
  Laptop,
  Link,
  Lock,
  Pause,
  Pencil,
  Trash2,
  Users,
} from "lucide-react";
import { useLocation } from "wouter";
import { hasTranscript } from "../agent-traits";
import { api } from "../api/client";
import * as actions from "../sessions/actions";
import { copyText } from "../ui/copy";
import type { MenuItem } from "../ui/menu";
import { toast } from "../ui/toast";
import type { DialogName } from "./dialogs";
import { hasCheckout } from "./panes";
import type { SessionProps } from "./props";
import { useTitleDraft } from "./title";

export type SessionItem = MenuItem & { keys?: string };

/** The items in groups. Only those that would work are listed. */
export function useMenuItems({ session, isMine }: SessionProps, open: (name: DialogName) => void) {
  const [, navigate] = useLocation();
  const [, setTitle] = useTitleDraft(session);
  const { state, has_begun: hasBegun } = session;
  const path = { id: session.session_id };
  const isArchived = state === "archived";
  const copyLink = () => copyText(session.url).then(() => toast("The link is copied."));
  const reading = [
    { title: "Details", icon: Info, keys: "i", run: () => open("details") },
    { title: "Copy link", icon: Link, run: copyLink },
  ];
  if (!isMine) return [reading];

  const share = async () => {
    await api.put("/v1/sessions/{id}/shared", { path });
    toast("The session is shared with the team.", { title: "Copy link", run: copyLink });
  };
  const unshare = () =>
    api.delete("/v1/sessions/{id}/shared", { path }).then(() => toast("The session is private."));
  const suspend = async () => {
    await api.post("/v1/sessions/{id}/suspend", { path });
    if (session.current_turn) toast("The session will be suspended when its turns have finished.");
  };
  const archive = async () => {
    await actions.archive(session);
    const undo = { title: "Undo", run: () => actions.unarchive(session) };
    toast(`Archived ${actions.nameOf([session])}.`, hasBegun ? undo : undefined);
  };
  const remove = async () => {
    await actions.remove(session);
    if (location.pathname.includes(path.id)) navigate("/", { replace: true });
    toast(`Deleted ${actions.nameOf([session])}.`);
  };
  const groups: (SessionItem | false)[][] = [
    [
      ...reading,
      {
        title: "Rename",
        icon: Pencil,
        keys: "f2",
        run: () => setTitle(session.title),
      },
      session.shared
        ? { title: "Make private", icon: Lock, run: unshare }
        : {
            title: "Share",
            icon: Users,
            run: share,
            confirmation: {
              title: "Share this session?",
              body: "Every user of this server can then read its conversation, its changes and its network log. Only you can act in it.",
              action: "Share",
              isDestructive: false,
            },
          },
    ],
    [
      hasBegun && { title: "Fork", icon: GitFork, run: () => open("fork") },
      hasBegun &&
        !isArchived &&
        (hasCheckout(session) || hasTranscript(session.agent)) && {
          title: "Teleport",
          icon: Laptop,
          run: () => open("teleport"),
        },
      !isArchived &&
        (hasBegun || state !== "failed") && {
          title: "Add a repository",
          icon: FolderPlus,
          run: () => open("repository"),
        },
      !isArchived && { title: "Limits", icon: Gauge, run: () => open("limits") },
    ],
    [
      ["starting", "running", "needs_input", "idle"].includes(state) &&
        !session.becomes && {
          title: "Suspend",
          icon: Pause,
          run: suspend,
          confirmation: session.background_jobs
            ? {
                title: "Suspend this session?",
                body: "Its files are stored, and its background jobs are ended.",
                action: "Suspend",
              }
            : undefined,
        },
      !isArchived &&
        session.becomes !== "archived" && {
          title: "Archive",
          icon: Archive,
          keys: "shift+e",
          run: archive,
          confirmation: actions.askToArchive([session]),
        },
      isArchived &&
        hasBegun && {
          title: "Unarchive",
          icon: ArchiveRestore,
          run: () => actions.unarchive(session),
        },
      {
        title: "Delete",
        icon: Trash2,
        danger: true,
        run: remove,
        confirmation: actions.askToDelete([session]),
      },
    ],
  ];
  return groups.map((group) => group.filter((item) => !!item)).filter((group) => group.length > 0);
}
