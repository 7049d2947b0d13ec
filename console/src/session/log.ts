// Follows a session's log: loads its latest page, and then streams new events. Each connection
// resumes from the last event's number, so no event is lost or repeated.
import { createParser } from "eventsource-parser";
import { useEffect, useState } from "react";
import { api, ApiError } from "../api/client";
import type { StoredEvent } from "../api/types";

/** The server sends a keep-alive every 15 seconds, so this much silence is a dead connection. */
const READ_TIMEOUT_MS = 40_000;

/** The events that never change the session's record. */
const OUTPUT_EVENTS: StoredEvent["type"][] = [
  "output",
  "git_output",
  "step_output",
  "step_progress",
  "agent",
  "tool_use",
  "tool_result",
];

export interface Log {
  events?: StoredEvent[];
  /** Why the log is not being updated. */
  error?: Error;
  loadEarlier: () => Promise<void>;
}

async function follow(
  id: string,
  after: number,
  stop: AbortController,
  onEvents: (events: StoredEvent[]) => void,
): Promise<void> {
  const abort = () => stop.abort();
  let timer = setTimeout(abort, READ_TIMEOUT_MS);
  try {
    const response = await api.getRaw("/v1/sessions/{id}/events", {
      path: { id },
      header: { "Last-Event-ID": after },
      signal: stop.signal,
    });
    const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
    const batch: StoredEvent[] = [];
    const parser = createParser({ onEvent: ({ data }) => void batch.push(JSON.parse(data)) });
    onEvents([]);
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(timer);
      timer = setTimeout(abort, READ_TIMEOUT_MS);
      parser.feed(chunk.value);
      onEvents(batch.splice(0));
    }
  } finally {
    clearTimeout(timer);
  }
}

/** Calls `onChange` after events that may have changed the session's record. */
export function useLog(id: string, onChange: () => void): Log {
  const [events, setEvents] = useState<StoredEvent[]>();
  const [error, setError] = useState<Error>();
  useEffect(() => {
    let isOpen = true;
    let last: number | undefined;
    let stop = new AbortController();
    let wake = () => {};
    const onEvents = (page: StoredEvent[]) => {
      last = page.at(-1)?.seq ?? last ?? 0;
      setError(undefined);
      setEvents((old) => (old && page.length === 0 ? old : [...(old ?? []), ...page]));
      if (page.some((event) => !OUTPUT_EVENTS.includes(event.type))) onChange();
    };
    // A browser allows only six connections to a server, so a hidden tab closes its stream.
    const onVisibility = () => (document.hidden ? stop.abort() : wake());
    const run = async () => {
      while (isOpen) {
        stop = new AbortController();
        try {
          if (last === undefined)
            onEvents(await api.get("/v1/sessions/{id}/history", { path: { id } }));
          if (isOpen && !document.hidden) await follow(id, last!, stop, onEvents);
        } catch (error) {
          const isPermanent =
            error instanceof ApiError && [400, 401, 404].includes(error.status ?? 0);
          if (!document.hidden)
            setError(isPermanent ? error : new Error("The connection has dropped. Trying again…"));
          if (isPermanent) return;
        }
        await new Promise<void>((resolve) => setTimeout((wake = resolve), 1500));
      }
    };
    document.addEventListener("visibilitychange", onVisibility);
    run();
    return () => {
      isOpen = false;
      stop.abort();
      document.removeEventListener("visibilitychange", onVisibility);
    };
  }, [id, onChange]);
  const loadEarlier = async () => {
    const page = await api.get("/v1/sessions/{id}/history", {
      path: { id },
      query: { before: events?.[0]?.seq ?? 1 },
    });
    setEvents((old = []) => [...page.filter((event) => event.seq < old[0]!.seq), ...old]);
  };
  return { events, error, loadEarlier };
}
