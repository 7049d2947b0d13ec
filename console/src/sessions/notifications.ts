// Tells the user when a session needs them, and records what they have seen.
import { useEffect } from "react";
import { navigate } from "wouter/use-browser-location";
import { useIsWatched } from "../shell/focus";
import { useWaitingInTitle } from "../shell/title";
import { useStored } from "../storage";
import { createStore } from "../ui/store";
import { toast } from "../ui/toast";
import { countWaiting, GROUP_TITLES, newlyWaiting, type Placed, placed } from "./groups";
import { markSeen, overview, useFollowOverview } from "./overview";

/** More sessions than this at once get one notification together. */
const MAX_SEPARATE = 3;

const isSupported = isSecureContext && "Notification" in window;
const readPermission = () => (isSupported ? Notification.permission : "denied");
const permission = createStore(readPermission());
addEventListener("focus", () => permission.set(readPermission()));

/** The Web Lock that a tab holds while the user is looking at a session in it. */
const watchLock = (id: string) => `watching ${id}`;

/** Whether notifications are on, and the command that changes that. */
export function useNotifications() {
  const [isMuted, setMuted] = useStored("notifications muted", false);
  const isOn = permission.useValue() === "granted" && !isMuted;
  const turnOn = async () => {
    if (!isSupported) {
      throw new Error(
        "This browser cannot notify you here. Most need berth to be served over HTTPS.",
      );
    }
    permission.set(await Notification.requestPermission());
    if (permission.get() !== "granted") {
      throw new Error(
        "The browser blocks notifications. Allow them in its settings for this site.",
      );
    }
    setMuted(false);
    toast("You will be notified when a session needs you.");
  };
  const run = isOn ? () => setMuted(true) : turnOn;
  return { isOn, isMuted, title: `Turn ${isOn ? "off" : "on"} notifications`, run };
}

function show(title: string, body: string, path: string) {
  const notification = new Notification(title, { body, tag: path, icon: "/assets/icon.svg" });
  notification.onclick = () => {
    window.focus();
    navigate(path);
    notification.close();
  };
}

async function notify(sessions: Placed[]) {
  const { held = [] } = await navigator.locks.query();
  const unwatched = sessions.filter(({ session }) =>
    held.every((lock) => lock.name !== watchLock(session.session_id)),
  );
  if (unwatched.length > MAX_SEPARATE) {
    const titles = unwatched.slice(0, MAX_SEPARATE).map(({ session }) => session.title);
    return show(`${unwatched.length} sessions need you`, titles.join("\n"), "/sessions");
  }
  for (const { attention, session } of unwatched) {
    show(session.title, GROUP_TITLES[attention], `/sessions/${session.session_id}`);
  }
}

/** Follows the user's sessions, and says in the tab's title and in notifications which need them. */
export function useAttention() {
  const { isMuted } = useNotifications();
  useWaitingInTitle(countWaiting(overview.useValue().data));
  useFollowOverview((before, after) => {
    if (isMuted || readPermission() !== "granted") return;
    // Phones allow notifications only from a service worker. The title still tells.
    notify(newlyWaiting(before, after)).catch(() => {});
  });
}

/** While the user is looking at their session, its results are seen and cause no notification. */
export function useWatching(id: string, isMine: boolean) {
  const isWatched = useIsWatched() && isMine;
  const { data } = overview.useValue();
  const summary = placed(data).find(({ session }) => session.session_id === id)?.session;
  const through = summary?.changed_at;
  const mayBeUnseen =
    summary?.unseen ?? !!data?.groups.some((one) => one.total > one.sessions.length);
  useEffect(() => {
    // After a failure the session only stays marked, until it is opened again.
    if (isWatched && mayBeUnseen) markSeen({ session_id: id, through }).catch(() => {});
  }, [id, isWatched, mayBeUnseen, through]);
  useEffect(() => {
    if (!isWatched) return;
    let release = () => {};
    const released = new Promise<void>((resolve) => (release = resolve));
    navigator.locks?.request(watchLock(id), { mode: "shared" }, () => released);
    return release;
  }, [id, isWatched]);
}
