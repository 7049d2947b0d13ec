// Getting into a preview, which has an origin and a cookie of its own.
import { useEffect, useState } from "react";
import { api, CONSOLE_KEY } from "../../api/client";

/** A link into a preview. It works once, so it is never cached: each mount gets its own. */
export function useTicket(id: string, port: string, path: string) {
  const [state, setState] = useState<{ url?: string; error?: Error }>({});
  useEffect(() => {
    let isCurrent = true;
    api.post("/v1/sessions/{id}/ports/{port}/tickets", { path: { id, port }, body: { path } }).then(
      ({ url }) => isCurrent && setState({ url }),
      (error) => isCurrent && setState({ error }),
    );
    return () => void (isCurrent = false);
  }, [id, port, path]);
  return state;
}

/** The session and the port, if a preview has sent this tab here for a ticket. */
export const wantedPreview = /^\/previews\/(\w+)\/(\d+)$/.exec(location.pathname)?.slice(1);

const OTHER_NAME = new Map([
  ["127.0.0.1", "localhost"],
  ["localhost", "127.0.0.1"],
]);

/**
 * A preview cannot know by which of this machine's names the user signed in. So a browser that has
 * not signed in here tries the other name, and then comes back. Returns whether it is leaving.
 */
export function tryOtherName(): boolean {
  const url = new URL(location.href);
  const tries = Number(url.searchParams.get("tries"));
  const other = OTHER_NAME.get(url.hostname);
  if (!wantedPreview || !other || localStorage.getItem(CONSOLE_KEY) || !(tries < 2)) return false;
  url.hostname = other;
  url.searchParams.set("tries", String(tries + 1));
  location.replace(url);
  return true;
}
