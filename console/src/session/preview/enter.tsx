// The page that a preview sends a new browser to. It gets a ticket, and goes back.
import { Lock } from "lucide-react";
import { useEffect } from "react";
import { hasCode } from "../../api/client";
import { useTitle } from "../../shell/title";
import { ErrorMessage } from "../../ui/error";
import { Empty, Loading } from "../../ui/layout";
import { useCurrentUser } from "../../user";
import "./preview.css";
import { useTicket, wantedPreview } from "./ticket";

export function EnterPreview() {
  const [id = "", port = ""] = wantedPreview ?? [];
  const path = (new URLSearchParams(location.search).get("path") ?? "/") + location.hash;
  const { url, error } = useTicket(id, port, path);
  const me = useCurrentUser();
  useTitle("Preview");
  useEffect(() => void (url && location.replace(url)), [url]);
  const home = (
    <a className="button" href="/">
      Go to your sessions
    </a>
  );
  return (
    <main className="preview-enter">
      {hasCode(error, "preview_not_found") ? (
        <Empty icon={Lock} title="This preview is private, or is gone" action={home}>
          You are signed in as {me.email}. Ask the session’s owner to share the preview.
        </Empty>
      ) : error ? (
        <ErrorMessage error={error} retry={() => location.reload()} />
      ) : (
        <Loading />
      )}
    </main>
  );
}
