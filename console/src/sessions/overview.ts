// Keeps the overview of the user's sessions current, with a long poll.
//
// A browser allows six connections to a server. So of the hidden tabs only one polls: the leader,
// which holds a Web Lock. It also tells the others, and is the only tab that notifies.
import { useEffect, useRef } from "react";
import { api } from "../api/client";
import type { Schemas } from "../api/types";
import { createStore } from "../ui/store";
import { useCurrentUser } from "../user";
import type { Overview } from "./groups";

/** The most sessions of one group that the server lists. */
export const MAX_LIMIT = 1000;

/** The least time between answers, so that a burst of changes costs a few. */
const GAP_MS = 200;
const RETRY_MS = 2000;
const HIDDEN_PERIOD_MS = 30_000;
const TIMEOUT_MS = 60_000;

export const overview = createStore<{ data?: Overview; error?: Error }>({});

let limit = 50;
let poll = new AbortController();
const restart = () => poll.abort();

/** Has the server list up to this many sessions of each group. */
export function raiseLimit(wanted: number) {
  if (Math.min(wanted, MAX_LIMIT) <= limit) return;
  limit = Math.min(wanted, MAX_LIMIT);
  restart();
}

export const markSeen = (body: Schemas["Seen"]) => api.post("/v1/overview/seen", { body });

const pause = (ms: number, signal: AbortSignal) =>
  new Promise<void>((resolve) => {
    if (signal.aborted) return resolve();
    signal.addEventListener("abort", () => resolve());
    setTimeout(resolve, ms);
  });

type Listener = (before: Overview, after: Overview) => void;

function follow(userId: string, onChangeAsLeader: Listener) {
  const name = `overview ${userId}`;
  const ended = new AbortController();
  const { signal: endSignal } = ended;
  const channel = new BroadcastChannel(name);
  let isLeader = false;
  const receive = (data: Overview) => {
    const { data: before, error } = overview.get();
    if (data.version === before?.version) return void (error && overview.set({ data: before }));
    overview.set({ data });
    if (!isLeader) return;
    channel.postMessage(data);
    if (before) onChangeAsLeader(before, data);
  };
  const run = async () => {
    while (!endSignal.aborted) {
      const { signal } = (poll = new AbortController());
      const mayWait = isLeader || !document.hidden;
      const timer = setTimeout(restart, TIMEOUT_MS);
      const { data, error } = overview.get();
      try {
        // A page on plain HTTP has no locks, and so no leader.
        if (mayWait || !navigator.locks || !data) {
          const query = { limit, version: mayWait && !error ? data?.version : undefined };
          receive(await api.get("/v1/overview", { query, signal }));
        }
      } catch (error) {
        if (!signal.aborted) overview.set({ data: overview.get().data, error: error as Error });
      }
      clearTimeout(timer);
      await pause(!mayWait ? HIDDEN_PERIOD_MS : overview.get().error ? RETRY_MS : GAP_MS, signal);
    }
  };
  const lead = () => {
    isLeader = true;
    if (document.hidden) restart();
    return new Promise((resolve) => endSignal.addEventListener("abort", resolve));
  };
  // The request fails only if this tab stops following first.
  navigator.locks?.request(name, { signal: endSignal }, lead).catch(() => {});
  channel.onmessage = ({ data }) => document.hidden && !isLeader && receive(data);
  document.addEventListener("visibilitychange", restart, { signal: endSignal });
  run();
  return () => {
    ended.abort();
    restart();
    channel.close();
  };
}

/** Follows the overview. `onChangeAsLeader` is called in one tab only, however many are open. */
export function useFollowOverview(onChangeAsLeader: Listener) {
  const userId = useCurrentUser().user_id;
  const listener = useRef(onChangeAsLeader);
  listener.current = onChangeAsLeader;
  useEffect(() => follow(userId, (...change) => listener.current(...change)), [userId]);
}
