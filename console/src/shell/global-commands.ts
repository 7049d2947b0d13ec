// The commands that every page has.
import { useLocation } from "wouter";
import { useSessionRows } from "../sessions/live-list";
import { useNotifications } from "../sessions/notifications";
import { markSeen } from "../sessions/overview";
import { useCommands } from "../ui/commands";
import { runItem } from "../ui/menu";
import { useSidebar } from "./layout";
import { overlay } from "./overlay";
import { useSections } from "./sections";
import { chooseTheme, THEMES } from "./theme";
import { SIGN_OUT } from "./user-menu";

/** Goes to a page and focuses its field, which the page does by itself unless it is already open. */
function useOpener() {
  const [path, navigate] = useLocation();
  return (target: string, field: string) => () => {
    if (path !== target) navigate(target);
    else document.querySelector<HTMLElement>(`main [name=${field}]`)?.focus();
  };
}

function useSessionCommands() {
  const [path, navigate] = useLocation();
  const { rows, currentId } = useSessionRows();
  const sessions = rows.filter((row) => row.kind === "session");
  const open = (row?: (typeof sessions)[number]) =>
    row && navigate(`/sessions/${row.session.session_id}`);
  const step = (by: number) => () => {
    const at = sessions.findIndex((row) => row.session.session_id === currentId);
    open(sessions[at < 0 ? 0 : at + by]);
  };
  const group = "Sessions";
  const opener = useOpener();
  // The list of all sessions has j and k for its own rows.
  const canStep = path !== "/sessions";
  useCommands([
    { title: "New task", group, keys: "c", run: opener("/", "prompt") },
    { title: "Search sessions", group, keys: "/", run: opener("/sessions", "search") },
    canStep && { title: "Next session", group, keys: "j", run: step(1) },
    canStep && { title: "Previous session", group, keys: "k", run: step(-1) },
    { title: "Mark all results as seen", group, run: () => markSeen({}) },
  ]);
}

export function useGlobalCommands() {
  const [, navigate] = useLocation();
  const sidebar = useSidebar();
  const notifications = useNotifications();
  const places = [{ title: "Sessions", href: "/sessions", keys: "g>s" }, ...useSections()];
  const group = "General";
  useCommands([
    ...places.map(({ title, href, keys }) => ({
      title: `Go to ${title.toLowerCase()}`,
      group: "Go to",
      keys,
      run: () => navigate(href),
    })),
    { title: "Command palette", group, keys: "mod+k", run: () => overlay.set("palette") },
    { title: "Keyboard shortcuts", group, keys: "?", run: () => overlay.set("shortcuts") },
    { title: "Show or hide the sidebar", group, keys: "[", run: sidebar.toggle },
    { title: notifications.title, group, run: notifications.run },
    ...THEMES.map(({ name }) => ({
      title: `Use the ${name} theme`,
      group,
      run: () => chooseTheme(name),
    })),
    { title: SIGN_OUT.title, group, run: () => runItem(SIGN_OUT) },
  ]);
  useSessionCommands();
}
