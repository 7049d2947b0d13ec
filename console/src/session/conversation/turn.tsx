// One block of a conversation: a message, what the agent did about it, and how that ended.
import { GitFork } from "lucide-react";
import { memo, type ReactNode, useState } from "react";
import { navigate } from "wouter/use-browser-location";
import { AttachmentList } from "../../attachments/list";
import { postOnce, ApiError } from "../../api/client";
import type { Schemas } from "../../api/types";
import { dateTime, duration, size } from "../../format";
import { Output } from "../../ui/ansi";
import { ActionButton } from "../../ui/button";
import { CopyButton } from "../../ui/copy";
import { ErrorText } from "../../ui/error";
import { Markdown } from "../../ui/markdown";
import { clip } from "./input";
import { elapsed } from "./progress";
import { RowView } from "./row";
import type { Block, Ending, Message } from "./rows";

const SOURCES: Record<Schemas["Source"], string> = {
  schedule: "Sent on a schedule",
  manual: "Sent by a routine",
  api: "Sent by a routine's API trigger",
  github: "Sent by a repository event",
  auto_fix: "Sent by auto-fix",
  pull_request: "Sent by berth",
  add_repository: "Sent by berth",
};

const FOLDED_LINES = 16;
const FOLDED_LENGTH = 1600;

export const MessageView = memo(({ message }: { message: Message }) => {
  const { text, origin, stdin, time } = message;
  const [isWhole, setWhole] = useState(false);
  const start = text.slice(0, FOLDED_LENGTH).split("\n").slice(0, FOLDED_LINES).join("\n");
  const isFolded = !isWhole && start.length < text.trimEnd().length;
  const shown = isFolded ? `${start}…` : text;
  return (
    <div className="message" title={dateTime(time)}>
      {origin && <small>{SOURCES[origin.source]}</small>}
      {/* Review comments quote their code in such a block. */}
      {text.includes("```diff\n") ? (
        <Markdown text={shown} />
      ) : (
        <div className="message-text">{shown}</div>
      )}
      {isFolded && (
        <button type="button" className="output-more" onClick={() => setWhole(true)}>
          Show the whole message
        </button>
      )}
      <AttachmentList files={message.attachments} source={message.source} />
      {stdin && <small>With {size((stdin.length * 3) / 4)} of piped input</small>}
      {origin?.text && (
        <details>
          <summary>Trigger data</summary>
          <Output text={origin.text} lines={40} keep="start" />
        </details>
      )}
    </div>
  );
});

function verdictOf({ kind, exitCode, text }: Ending) {
  if (kind === "interrupted") return "Interrupted";
  if (kind === "not run") return "Not run";
  if (kind === "failed" && !text) return exitCode ? `Exit status ${exitCode}` : "Did not finish";
}

interface FooterProps {
  ending: Ending;
  reply: string;
  /** The session and the turn to fork, if this user may. */
  id?: string;
  turn: number;
}

const Footer = memo(
  ({ ending, reply, id, turn }: FooterProps) => {
    const { text, code, ms, kind, canFork } = ending;
    const fork = async () => {
      const body = { at_turn: turn };
      const created = await postOnce("/v1/sessions/{id}/fork", { path: { id: id! }, body });
      navigate(`/sessions/${created.session_id}`);
    };
    return (
      <>
        {text && (
          <p className="callout bad">
            <ErrorText error={new ApiError(clip(text, 8000), code ?? "unknown")} />
          </p>
        )}
        <footer className="turn-end">
          {verdictOf(ending) && <span data-ending={kind}>{verdictOf(ending)}</span>}
          <span className="turn-extras">
            {reply && <CopyButton text={reply} label={`the reply of turn ${turn}`} />}
            {id && canFork && (
              <ActionButton
                kind="ghost"
                small
                icon={GitFork}
                label={`Fork after turn ${turn}`}
                run={fork}
              />
            )}
            {ms !== undefined && <span>{ms < 10_000 ? duration(ms) : elapsed(ms)}</span>}
          </span>
        </footer>
      </>
    );
  },
  (old, next) =>
    JSON.stringify({ ...old, reply: old.reply.length }) ===
    JSON.stringify({ ...next, reply: next.reply.length }),
);

interface Props {
  block: Block;
  /** What stands for the block's message. */
  heading: ReactNode;
  isShell: boolean;
  /** The session's id, if this user may fork it. */
  forkable?: string;
}

export function BlockView({ block, heading, isShell, forkable }: Props) {
  const { turn, rows, ending } = block;
  const content = rows.map((row) => <RowView key={row.key} {...{ row, isShell }} />);
  if (turn === undefined) return <div className="turn">{content}</div>;
  const reply = isShell ? undefined : rows.findLast((row) => row.kind === "reply");
  return (
    <article className="turn" aria-label={`Turn ${turn}`}>
      {heading}
      {content}
      {/* A start that failed says so itself. */}
      {ending && !(ending.kind === "not run" && rows.length > 0) && (
        <Footer
          {...{ ending, turn }}
          reply={reply?.kind === "reply" ? reply.text.trim() : ""}
          id={forkable && (block.source ?? forkable)}
        />
      )}
    </article>
  );
}
