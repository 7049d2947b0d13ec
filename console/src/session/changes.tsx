import { Fragment } from "preact";
import { useState } from "preact/hooks";
import { useLocation } from "wouter-preact";
import { postOnce, request, useDraft, useLoad } from "../api";
import type { Event } from "../types";
import { Action, Empty, Loaded } from "../ui";
import type { SessionProps } from "./page";
import { type Change, type File, filesOf } from "./patch";
import { PullRequest } from "./pull-request";

/** A longer file's diff begins folded. */
const MAX_LINES_OPEN = 400;

/** By the place that each is about. */
type Comments = Record<string, { code: string; text: string } | undefined>;

interface FileProps {
  file: File;
  comments: Comments;
  /** Absent for someone who can only read. */
  setComments?: (comments: Comments) => void;
}

function Line({ name, change, comments, setComments }: { name: string; change: Change } & Omit<FileProps, "file">) {
  const { number } = change;
  const place = `${name}, ${change.type === "delete" ? "removed " : ""}line ${number}`;
  const comment = comments[place];
  const set = (text?: string) =>
    setComments?.({ ...comments, [place]: text === undefined ? undefined : { code: change.content, text } });
  return (
    <>
      <div class={`line ${change.type}`}>
        {setComments ? (
          <button type="button" aria-label={`Comment on ${place}`} onClick={() => set(comment?.text ?? "")}>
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
            aria-label={`Your comment on ${place}`}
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
        <code>{formerName ? `${formerName} → ${name}` : name}</code> <span class="added">+{count("insert")}</span>{" "}
        <span class="removed">−{count("delete")}</span>
      </summary>
      {changes.length === 0 && <Empty>It is binary or empty, or only its name or mode has changed.</Empty>}
      {isOpen &&
        file.hunks.map((hunk) => (
          <Fragment key={hunk.header}>
            <div class="hunk">{hunk.header}</div>
            {hunk.changes.map((change, at) => (
              <Line key={at} name={name} change={change} {...rest} />
            ))}
          </Fragment>
        ))}
    </details>
  );
}

export function Changes({ changed, events, ...props }: SessionProps & { changed: () => void; events: Event[] }) {
  const { session, path, isMine } = props;
  const isAtWork = ["running", "needs_input"].includes(session.state);
  const diff = useLoad(`${path} ${isAtWork}`, 0, async () => {
    const response = await request(`${path}/diff`);
    return { files: filesOf(await response.text()), event: Number(response.headers.get("berth-left-out-event")) };
  });
  const leftOut = (seq: number) =>
    events.flatMap((it) => (it.seq === seq && it.type === "exported" && it.left_out) || []);
  const [comments, setComments] = useDraft<Comments>(`comments ${path}`, {});
  const [, navigate] = useLocation();
  const written = Object.entries(comments).filter(([, comment]) => comment?.text.trim());
  const send = async () => {
    const parts = written.map(([place, comment]) => `${place}:\n> ${comment!.code}\n${comment!.text.trim()}`);
    await postOnce(`${path}/messages`, { text: ["Comments on your changes:", ...parts].join("\n\n") });
    setComments({});
    navigate(path);
  };
  const mayComment = isMine && session.agent === "claude";
  return (
    <>
      {isMine && session.repositories.length > 0 && <PullRequest {...props} changed={changed} />}
      <div class="row spread">
        <span class="muted">All its work, committed or not. {mayComment && "Choose a line's number to comment."}</span>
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
          <Action kind="primary" run={send}>
            Send {written.length === 1 ? "1 comment" : `${written.length} comments`}
          </Action>
        </div>
      )}
    </>
  );
}
