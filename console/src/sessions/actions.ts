// Archiving, restoring and deleting one session or many.
import { api, hasCode } from "../api/client";
import { queryClient } from "../api/queries";
import type { Session } from "../api/types";
import { forget } from "../storage";
import type { Confirmation } from "../ui/confirm";

/** Each request takes one of the browser's six connections, and an archive can take a minute. */
const AT_ONCE = 3;

const pathOf = (session: Session) => ({ path: { id: session.session_id } });

export const archive = (session: Session) => api.post("/v1/sessions/{id}/archive", pathOf(session));

export const unarchive = (session: Session) =>
  api.post("/v1/sessions/{id}/unarchive", pathOf(session));

export async function remove(session: Session) {
  await api
    .delete("/v1/sessions/{id}", pathOf(session))
    .catch((error) => hasCode(error, "session_not_found") || Promise.reject(error));
  forget(session.owner_id, session.session_id);
}

/** Fetches the full list again. It can have many pages, so not every change does that. */
export const refreshList = () =>
  queryClient.invalidateQueries({ queryKey: ["session list"] }, { cancelRefetch: false });

/** Goes on after a failure. Returns the sessions that failed, each with its error. */
export async function forEach(sessions: Session[], act: (session: Session) => Promise<unknown>) {
  const failures: { session: Session; error: Error }[] = [];
  const queue = sessions.values();
  const work = async () => {
    for (const session of queue)
      await act(session).catch((error) => failures.push({ session, error }));
  };
  await Promise.all(Array.from({ length: AT_ONCE }, work));
  return failures;
}

export const nameOf = (sessions: Session[]) =>
  sessions.length === 1 ? `“${sessions[0]!.title}”` : `${sessions.length} sessions`;

export const askToDelete = (sessions: Session[]): Confirmation => ({
  title: `Delete ${nameOf(sessions)}?`,
  body: "The conversation and the files are deleted for good. Branches and pull requests that were pushed stay.",
  action: "Delete",
});

/** Archiving asks first only if restoring would not undo all of it. */
export function askToArchive(sessions: Session[]): Confirmation | undefined {
  const losses = [
    sessions.some((one) => one.current_turn || one.background_jobs) &&
      "Running turns and background jobs are ended, and queued messages are dropped.",
    sessions.some((one) => !one.has_begun) &&
      "A session that has not run a turn cannot be restored.",
  ].filter(Boolean);
  if (losses.length === 0) return undefined;
  return { title: `Archive ${nameOf(sessions)}?`, body: losses.join(" "), action: "Archive" };
}
