// Follows a session's log: loads its latest page, and then streams new events. Each connection
// resumes from the last event's number, so no event is repeated.
import { createParser } from "eventsource-parser";
import { useEffect, useState } from "react";
import { api, ApiError, CHANGED } from "../api/client";
import type { StoredEvent } from "../api/types";
import { join, newest } from "./log-window";

/** The server sends a keep-alive every 15 seconds, so this much silence is a dead connection. */
const READ_TIMEOUT_MS = 40_000;
const RECONNECT_MS = 1500;

/** The least time between two updates of the page, however fast events arrive. */
const UPDATE_MS = 80;
/** The same, while each update replaces all of the events. Nobody can read that fast. */
const FLOOD_UPDATE_MS = 400;
const KEPT_WEIGHT = 600;

/** The events that never change the session's record. */
const OUTPUT_EVENTS: StoredEvent["type"][] = [
  "output",
  "git_output",
  "step_output",
  "step_progress",
  "agent",
  "thinking",
  "tool_use",
  "tool_result",
];

export interface Log {
  /** The latest events, in order and without a gap. Older ones are dropped as new ones arrive. */
  events?: StoredEvent[];
  /** Why the log is not being updated. */
  error?: Error;
}

/** Streams the events after number `after`, in batches. The first batch is empty. */
export async function* readEvents(
  id: string,
  after: number,
  follow: boolean,
  stop = new AbortController(),
): AsyncGenerator<StoredEvent[]> {
  const abort = () => stop.abort();
  let timer = setTimeout(abort, READ_TIMEOUT_MS);
  try {
    const response = await api.getRaw("/v1/sessions/{id}/events", {
      path: { id },
      query: follow ? {} : { follow },
      header: { "Last-Event-ID": after },
      signal: stop.signal,
    });
    const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
    const batch: StoredEvent[] = [];
    const parser = createParser({ onEvent: ({ data }) => void batch.push(JSON.parse(data)) });
    yield [];
    for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
      clearTimeout(timer);
      timer = setTimeout(abort, READ_TIMEOUT_MS);
      parser.feed(chunk.value);
      yield batch.splice(0);
    }
  } finally {
    clearTimeout(timer);
    abort();
  }
}

/** Reports the log until the function that it returns is called. */
function watch(id: string, onLog: (log: Log, hasChanged: boolean) => void) {
  let log: Log = {};
  let isOpen = true;
  let hasChanged = false;
  let stop = new AbortController();
  let wake = () => {};
  let timer: ReturnType<typeof setTimeout> | undefined;
  let reported = log;

  const report = () => {
    timer = undefined;
    if (!isOpen || log === reported) return;
    const isFlood = (log.events?.[0]?.seq ?? 0) > (reported.events?.at(-1)?.seq ?? Infinity);
    reported = log;
    onLog(log, hasChanged);
    hasChanged = false;
    timer = setTimeout(report, isFlood ? FLOOD_UPDATE_MS : UPDATE_MS);
  };
  const update = (next: Log) => {
    log = next;
    if (timer === undefined) report();
  };
  const add = (page: StoredEvent[]) => {
    const joined = join(log.events ?? [], page);
    if (joined === log.events && joined && !log.error) return;
    hasChanged ||= !joined || page.some((event) => !OUTPUT_EVENTS.includes(event.type));
    update({ events: newest(joined ?? page, KEPT_WEIGHT) });
  };
  const run = async () => {
    // After a pause, the latest page takes the place of all that was missed.
    let isBehind = true;
    while (isOpen) {
      stop = new AbortController();
      try {
        if (!log.events || (isBehind && !document.hidden)) {
          const page = await api.get("/v1/sessions/{id}/history", { path: { id } });
          // Until the stream is back too, the error stays.
          if (log.error && log.events) log = { ...log, events: join(log.events, page) ?? page };
          else add(page);
          hasChanged ||= !!log.error;
        }
        isBehind = document.hidden;
        if (isOpen && !document.hidden) {
          const after = log.events?.at(-1)?.seq ?? 0;
          for await (const batch of readEvents(id, after, true, stop)) add(batch);
        }
      } catch (cause) {
        isBehind = true;
        const isPermanent =
          cause instanceof ApiError && [400, 401, 404].includes(cause.status ?? 0);
        const error = isPermanent ? cause : new Error("The connection has dropped. Trying again…");
        hasChanged ||= isPermanent;
        if (isPermanent || !document.hidden) update({ ...log, error });
        // A sign-in can be renewed without leaving the page.
        if (isPermanent && cause.status !== 401) return;
      }
      await new Promise<void>((resolve) => setTimeout((wake = resolve), RECONNECT_MS));
    }
  };

  // A browser allows only six connections to a server, so a hidden tab closes its stream.
  const onVisibility = () => (document.hidden ? stop.abort() : wake());
  // The stream of a session that has ended is closed, and a retry should show at once.
  const onChanged = () => wake();
  document.addEventListener("visibilitychange", onVisibility);
  addEventListener(CHANGED, onChanged);
  run();
  return () => {
    isOpen = false;
    stop.abort();
    document.removeEventListener("visibilitychange", onVisibility);
    removeEventListener(CHANGED, onChanged);
  };
}

/** Calls `onChange` after events that may have changed the session's record. */
export function useLog(id: string, onChange: () => unknown): Log {
  const [log, setLog] = useState<Log>({});
  useEffect(() => {
    // Calls never overlap, or a steady run of events would cancel each before it had finished.
    let [isBusy, isDue] = [false, false];
    const refresh = async () => {
      isDue = true;
      if (isBusy) return;
      isBusy = true;
      while (isDue) {
        isDue = false;
        await onChange();
      }
      isBusy = false;
    };
    return watch(id, (next, hasChanged) => {
      setLog(next);
      if (hasChanged) refresh();
    });
  }, [id, onChange]);
  return log;
}
