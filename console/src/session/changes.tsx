// A session's Changes tab: its diff, with comments on lines.
import { Fragment } from "preact";
import { useState } from "preact/hooks";
import { useLocation } from "wouter-preact";
import { api, postOnce } from "../api/client";
import type { StoredEvent } from "../api/types";
import { useDraft, useLoad } from "../hooks";
import { ActionButton } from "../ui/form";
import { Empty, Loaded } from "../ui/layout";
import { type Change, type File, parseDiff } from "./diff";
import type { SessionProps } from "./page";
import { PullRequest } from "./pull-request";

/** A file with more lines in its diff starts collapsed. */
const MAX_LINES_OPEN = 400;

/** Unsent comments, keyed by file and line. */
type Comments = Record<string, { code: string; text: string } | undefined>;

interface FileProps {
  file: File;
  comments: Comments;
  /** Absent if the user cannot comment. */
  setComments?: (comments: Comments) => void;
}

function Line({
  name,
  change,
  comments,
  setComments,
}: { name: string; change: Change } & Omit<FileProps, "file">) {
  const { number } = change;
  const position = `${name}, ${change.type === "delete" ? "removed " : ""}line ${number}`;
  const comment = comments[position];
  const set = (text?: string) =>
    setComments?.({
      ...comments,
      [position]: text === undefined ? undefined : { code: change.content, text },
    });
  return (
    <>
      <div class={`line ${change.type}`}>
        {setComments ? (
          <button
            type="button"
            aria-label={`Comment on ${position}`}
            onClick={() => set(comment?.text ?? "")}
          >
            {number}
          </button>
        ) : (
          <span>{number}</span>
        )}
        <code>
          {{ insert: "+", delete: "−", normal: " " }[change.type]} {change.content}
        </code>
      </div>
      {comment && (
        <div class="comment">
          <textarea
            aria-label={`Your comment on ${position}`}
            rows={2}
            value={comment.text}
            ref={(area) => void (comment.text || area?.focus())}
            onInput={(event) => set(event.currentTarget.value)}
          />
          <button type="button" onClick={() => set()}>
            Remove
          </button>
        </div>
      )}
    </>
  );
}

function FileDiff({ file, ...rest }: FileProps) {
  const changes = file.hunks.flatMap((hunk) => hunk.changes);
  const [isOpen, setOpen] = useState(changes.length <= MAX_LINES_OPEN);
  const { name, formerName } = file;
  const count = (type: string) => changes.filter((change) => change.type === type).length;
  return (
    <details class="file" open={isOpen} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <code>{formerName ? `${formerName} → ${name}` : name}</code>{" "}
        <span class="added">+{count("insert")}</span>{" "}
        <span class="removed">−{count("delete")}</span>
      </summary>
      {changes.length === 0 && (
        <Empty>The file is binary or empty, or only its name or mode changed.</Empty>
      )}
      {isOpen &&
        file.hunks.map((hunk) => (
          <Fragment key={hunk.header}>
            <div class="hunk">{hunk.header}</div>
            {hunk.changes.map((change, index) => (
              <Line key={index} name={name} change={change} {...rest} />
            ))}
          </Fragment>
        ))}
    </details>
  );
}

export function ChangesTab({
  onChange,
  events,
  ...props
}: SessionProps & { onChange: () => void; events: StoredEvent[] }) {
  const { session, path, isMine } = props;
  const isWorking = ["running", "needs_input"].includes(session.state);
  const diff = useLoad(`${path.id} ${isWorking}`, async () => {
    const response = await api.getRaw("/v1/sessions/{id}/diff", { path });
    return {
      files: parseDiff(await response.text()),
      event: Number(response.headers.get("berth-left-out-event")),
    };
  });
  const leftOut = (seq: number) =>
    events.flatMap(
      (event) => (event.seq === seq && event.type === "exported" && event.left_out) || [],
    );
  const [comments, setComments] = useDraft<Comments>(`comments ${path.id}`, {});
  const [, navigate] = useLocation();
  const written = Object.entries(comments).filter(([, comment]) => comment?.text.trim());
  const send = async () => {
    const parts = written.map(
      ([position, comment]) => `${position}:\n> ${comment!.code}\n${comment!.text.trim()}`,
    );
    const text = ["Comments on your changes:", ...parts].join("\n\n");
    await postOnce("/v1/sessions/{id}/messages", { path, body: { text } });
    setComments({});
    navigate(`/sessions/${session.session_id}`);
  };
  const mayComment = isMine && session.agent === "claude";
  return (
    <>
      {isMine && session.repositories.length > 0 && <PullRequest {...props} onChange={onChange} />}
      <div class="row spread">
        <span class="muted">
          All of the session's changes, committed or not.{" "}
          {mayComment && "Click a line number to comment."}
        </span>
        <button onClick={diff.reload}>Refresh</button>
      </div>
      <Loaded from={diff}>
        {({ files, event }) => (
          <>
            {leftOut(event).map((notice) => (
              <p key={notice} class="note warn">
                {notice}
              </p>
            ))}
            {files.length === 0 ? (
              <Empty>Nothing has changed yet. Ask for a change in the conversation.</Empty>
            ) : (
              files.map((file) => (
                <FileDiff
                  key={file.name}
                  file={file}
                  comments={comments}
                  setComments={mayComment ? setComments : undefined}
                />
              ))
            )}
          </>
        )}
      </Loaded>
      {written.length > 0 && (
        <div class="dock">
          <ActionButton kind="primary" run={send}>
            Send {written.length === 1 ? "1 comment" : `${written.length} comments`}
          </ActionButton>
        </div>
      )}
    </>
  );
}
