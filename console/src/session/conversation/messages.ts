// Finds the messages of turns. A message may be far older than the events that are shown.
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { useMemo } from "react";
import { api } from "../../api/client";
import type { Entry, Message } from "./rows";

/** The messages of these turns of session `id`, whose events are `events`. */
export function useMessages(id: string, events: Entry[], turns: number[]): Map<number, Message> {
  const changes = events.filter((it) => it.type === "message" || it.type === "message_edited");
  const sent = new Set(changes.filter((it) => it.type === "message").map((it) => it.turn));
  const missing = turns.filter((turn) => !sent.has(turn));
  const query = { from: Math.min(...missing), to: Math.max(...missing) };
  const lastEdit = changes.findLast((it) => it.type === "message_edited")?.seq;
  const { data } = useQuery({
    queryKey: ["/v1/sessions/{id}/messages", id, query, lastEdit],
    queryFn: async ({ signal }) => ({
      id,
      messages: await api.get("/v1/sessions/{id}/messages", { path: { id }, query, signal }),
    }),
    enabled: missing.length > 0,
    placeholderData: keepPreviousData,
  });
  // A message stays known when its event is dropped, so that nothing moves while it is fetched.
  const known = useMemo(() => ({ id, messages: new Map<number, Message>() }), [id]).messages;
  for (const event of [...(data?.id === id ? data.messages : []), ...changes]) {
    if (event.type === "message") known.set(event.turn, event);
    else if (event.type === "message_edited" && known.has(event.turn))
      known.set(event.turn, { ...known.get(event.turn)!, text: event.text });
  }
  for (const turn of known.keys()) if (!sent.has(turn) && !turns.includes(turn)) known.delete(turn);
  return known;
}
