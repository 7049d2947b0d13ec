// A session's title, which its owner can change in place.
import { useRef } from "react";
import { flushSync } from "react-dom";
import { api } from "../api/client";
import { refresh } from "../api/queries";
import type { Session } from "../api/types";
import { useStored } from "../storage";
import { useAction } from "../ui/action";
import { ErrorText } from "../ui/error";

/** The title that is being typed, or `null` while the session is not being renamed. */
export const useTitleDraft = (session: Session) =>
  useStored<string | null>(`title ${session.session_id}`, null);

export function Title({ session, isMine }: { session: Session; isMine: boolean }) {
  const [draft, setDraft] = useTitleDraft(session);
  const action = useAction();
  const heading = useRef<HTMLHeadingElement>(null);
  const isClosing = useRef(false);
  const close = () => {
    const hadFocus = heading.current?.contains(document.activeElement);
    // Removing the field also blurs it, which must not save what was cancelled.
    isClosing.current = true;
    flushSync(() => setDraft(null));
    isClosing.current = false;
    if (hadFocus) heading.current?.querySelector("button")?.focus();
  };
  const save = () =>
    action.run(async () => {
      const title = draft?.trim();
      if (title && title !== session.title) {
        await api.patch("/v1/sessions/{id}", { path: { id: session.session_id }, body: { title } });
        await refresh("/v1/sessions/{id}");
      }
      close();
    });
  const title = <bdi>{session.title || "Untitled"}</bdi>;
  return (
    <h1 ref={heading} className="session-title" title={session.title}>
      {!isMine ? (
        <span className="truncate">{title}</span>
      ) : draft === null ? (
        <button
          className="truncate"
          aria-description="Rename"
          onClick={() => setDraft(session.title)}
        >
          {title}
        </button>
      ) : (
        <input
          aria-label="Title"
          aria-invalid={!!action.error}
          autoFocus
          dir="auto"
          value={draft}
          onFocus={(event) => event.target.select()}
          onChange={(event) => {
            setDraft(event.target.value);
            action.clear();
          }}
          onBlur={() => isClosing.current || action.error || !document.hasFocus() || save()}
          onKeyDown={(event) => {
            if (event.nativeEvent.isComposing || !["Enter", "Escape"].includes(event.key)) return;
            event.preventDefault();
            if (event.key === "Enter") save();
            else close();
          }}
        />
      )}
      {draft !== null && action.error && (
        <span className="popup field-error" role="alert">
          <ErrorText error={action.error} />
        </span>
      )}
    </h1>
  );
}
