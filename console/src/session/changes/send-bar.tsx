// The bar that sends the comments to the agent.
import { ChevronDown, ChevronUp } from "lucide-react";
import { postOnce } from "../../api/client";
import { useAction } from "../../ui/action";
import { Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { confirm } from "../../ui/confirm";
import { ErrorMessage } from "../../ui/error";
import type { Placed } from "./anchor";
import { Quote } from "./comment-box";
import { count } from "./files";
import { composeMessage, pathOf } from "./message";
import { useCommentTexts, useReview, without } from "./use-review";

interface Props {
  /** In the order of the page. */
  comments: Placed[];
  goToComment: (step: 1 | -1) => void;
  onSent: () => void;
}

/** A comment that has lost its code may be far from the view, and may no longer be meant. */
const confirmGone = (gone: Placed[], texts: Record<string, string>) =>
  confirm({
    title: `Send ${count(gone.length, "comment")} on code that is gone?`,
    action: "Send all comments",
    isDestructive: false,
    body: (
      <div className="stack">
        {gone.map((comment) => (
          <div key={comment.id} className="review-gone">
            <strong>{pathOf(comment)}</strong>
            <Quote comment={comment} />
            <p>{texts[comment.id]}</p>
          </div>
        ))}
      </div>
    ),
  });

export function SendBar({ comments, goToComment, onSent }: Props) {
  const { id, canComment, removeComments } = useReview();
  const [texts, setTexts] = useCommentTexts(id);
  const action = useAction();
  const written = comments.filter((comment) => texts[comment.id]?.trim());
  const gone = written.filter((comment) => !comment.ranges);
  const canSend = canComment && written.length > 0;
  const status = canComment ? "Not sent yet" : "The session is archived";
  const send = () =>
    action.run(async () => {
      if (gone.length > 0 && !(await confirmGone(gone, texts))) return;
      const body = { text: composeMessage(written, texts) };
      await postOnce("/v1/sessions/{id}/messages", { path: { id }, body });
      // What was typed during the request has not been sent.
      let sent: string[] = [];
      setTexts((now) => {
        sent = comments.map((it) => it.id).filter((it) => now[it] === texts[it]);
        return without(now, sent);
      });
      removeComments(sent);
      onSent();
    });
  useCommands([canSend && { group: "Review", title: "Send the comments", run: send }]);
  if (comments.length === 0) return null;
  return (
    <form
      className="review-send"
      id={`review-send-${id}`}
      onSubmit={(event) => {
        event.preventDefault();
        if (canSend) send();
      }}
    >
      <ErrorMessage error={action.error} />
      <div className="row">
        <Button
          kind="ghost"
          small
          icon={ChevronUp}
          label="Previous comment"
          onClick={() => goToComment(-1)}
        />
        <Button
          kind="ghost"
          small
          icon={ChevronDown}
          label="Next comment"
          onClick={() => goToComment(1)}
        />
        <span className={gone.length > 0 ? "truncate gone" : "truncate muted"} role="status">
          {gone.length > 0 ? `${gone.length} on code that is gone` : status}
        </span>
        <Button
          type="submit"
          kind="primary"
          disabled={!canSend}
          aria-busy={action.isBusy}
          onClick={(event) => event.detail > 1 && event.preventDefault()}
        >
          Send {written.length > 0 ? count(written.length, "comment") : "comments"}
        </Button>
      </div>
    </form>
  );
}
