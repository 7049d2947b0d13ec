// A session's log: its latest page, and then its stream. Events are taken by number, so none is lost or repeated.
import { createParser } from "eventsource-parser";
import { useEffect, useState } from "preact/hooks";
import { ApiError, get, request } from "../api";
import type { Event } from "../types";

/** The server sends something every 15 seconds. */
const SILENCE_MS = 40_000;

/** These change nothing else of a session. */
const QUIET = ["output", "git_output", "step_output", "step_progress", "agent", "tool_use", "tool_result"];

export interface Log {
  events?: Event[];
  /** Why it is not live. */
  trouble?: Error;
  loadEarlier: () => Promise<void>;
}

async function follow(
  id: string,
  after: number,
  stop: AbortController,
  take: (events: Event[]) => void,
): Promise<void> {
  const abort = () => stop.abort();
  let silence = setTimeout(abort, SILENCE_MS);
  try {
    const response = await request(`/sessions/${id}/events`, {
      headers: { "last-event-id": String(after) },
      signal: stop.signal,
    });
    const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
    const batch: Event[] = [];
    const parser = createParser({ onEvent: ({ data }) => void batch.push(JSON.parse(data)) });
    take([]);
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(silence);
      silence = setTimeout(abort, SILENCE_MS);
      parser.feed(chunk.value);
      take(batch.splice(0));
    }
  } finally {
    clearTimeout(silence);
  }
}

/** Calls `changed` when the session's own record may have. */
export function useLog(id: string, changed: () => void): Log {
  const [events, setEvents] = useState<Event[]>();
  const [trouble, setTrouble] = useState<Error>();
  useEffect(() => {
    let isOpen = true;
    let last: number | undefined;
    let stop = new AbortController();
    let wake = () => {};
    const take = (page: Event[]) => {
      last = page.at(-1)?.seq ?? last ?? 0;
      setTrouble(undefined);
      setEvents((old) => (old && page.length === 0 ? old : [...(old ?? []), ...page]));
      if (page.some((event) => !QUIET.includes(event.type))) changed();
    };
    // A browser has six connections for a server, so a tab that is out of view gives its own up.
    const onVisibility = () => (document.hidden ? stop.abort() : wake());
    const keep = async () => {
      while (isOpen) {
        stop = new AbortController();
        try {
          if (last === undefined) take(await get<Event[]>(`/sessions/${id}/history`));
          if (isOpen && !document.hidden) await follow(id, last!, stop, take);
        } catch (error) {
          const isRefused = error instanceof ApiError && [400, 401, 404].includes(error.status);
          if (!document.hidden) setTrouble(isRefused ? error : new Error("The connection has dropped. Trying again…"));
          if (isRefused) return;
        }
        await new Promise<void>((resolve) => setTimeout((wake = resolve), 1500));
      }
    };
    document.addEventListener("visibilitychange", onVisibility);
    keep();
    return () => {
      isOpen = false;
      stop.abort();
      document.removeEventListener("visibilitychange", onVisibility);
    };
  }, [id]);
  const loadEarlier = async () => {
    const page = await get<Event[]>(`/sessions/${id}/history?before=${events?.[0]?.seq ?? 1}`);
    setEvents((old = []) => [...page.filter((event) => event.seq < old[0]!.seq), ...old]);
  };
  return { events, trouble, loadEarlier };
}
