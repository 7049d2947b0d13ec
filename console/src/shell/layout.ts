// How much of the frame is in view.
import { useSyncExternalStore } from "react";
import { useStored } from "../storage";
import { createStore } from "../ui/store";

function mediaHook(query: string) {
  const media = matchMedia(query);
  const subscribe = (listener: () => void) => {
    media.addEventListener("change", listener);
    return () => media.removeEventListener("change", listener);
  };
  return () => useSyncExternalStore(subscribe, () => media.matches);
}

export const useIsPhone = mediaHook("(max-width: 48rem)");

/** Whether the conversation and a pane fit side by side. */
export function useHasRoomForPane() {
  const [withSidebar, without] = [useIsWide(), !useIsPhone()];
  return useSidebar().isShown ? withSidebar && without : without;
}

const useIsWide = mediaHook("(min-width: 63rem)");

/** On a phone the sidebar is a screen of its own, which closes after each move. */
export const drawer = createStore(false);

export function useSidebar() {
  const isPhone = useIsPhone();
  const isDrawerOpen = drawer.useValue();
  const [isHidden, setHidden] = useStored("sidebar hidden", false);
  const isShown = isPhone ? isDrawerOpen : !isHidden;
  const toggle = () => (isPhone ? drawer.set(!isShown) : setHidden(isShown));
  return { isShown, coversPage: isPhone && isShown, toggle };
}
