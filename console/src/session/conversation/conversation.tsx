// A session's conversation: its turns, what is waiting, and the message box.
import { useMemo, useState } from "react";
import { ShownSession } from "../../attachments/list";
import { useAttachments } from "../../attachments/use-attachments";
import type { StoredEvent } from "../../api/types";
import { useCommands } from "../../ui/commands";
import { Loading } from "../../ui/layout";
import type { SessionProps } from "../props";
import "./conversation.css";
import "./calls.css";
import "./composer.css";
import { Dock, Failure } from "./dock";
import { useHistory } from "./history";
import { Root, rootOf } from "./input";
import { useMessages } from "./messages";
import { type Turns, turnsOf } from "./progress";
import { AnswerRescue, PromptCard } from "./prompt";
import { EditRescue, QueuedMessage } from "./queue";
import { Scroller, type ScrollerProps } from "./scroller";
import { toBlocks } from "./transcript";
import { BlockView, MessageView } from "./turn";

const NO_EVENTS: StoredEvent[] = [];

/** It renders the scroller, so that the scroller sees every change of height that it causes. */
function Blocks({
  scroller,
  turns,
  ...props
}: SessionProps & { scroller: ScrollerProps; turns: Turns }) {
  const { session, isMine, log } = props;
  const { session_id: id, state } = session;
  const { events, hasLater } = scroller.history;
  const isShell = session.agent === "shell";
  const running = hasLater ? undefined : turns.running;
  const next = hasLater || running ? undefined : turns.queued[0];
  const isFailed = !hasLater && state === "failed";
  const blocks = useMemo(
    () => toBlocks(events, { isShell, running, next, isFailed }),
    [events, isShell, running, next, isFailed],
  );

  // Only the first session in the history can have turns whose messages are before its events.
  const source = events[0]?.source;
  const older = useMessages(
    source ?? id,
    events.filter((event) => event.source === source),
    blocks.flatMap((block) => (block.source === source && block.turn) || []),
  );
  const queued = useMessages(id, log.events ?? NO_EVENTS, turns.queued);
  const waiting = (turn: number) =>
    queued.has(turn) && (
      <QueuedMessage key={turn} {...{ id, isMine }} message={queued.get(turn)!} />
    );
  const isStarting = state === "queued" || state === "starting";

  return (
    <Scroller {...scroller}>
      {blocks.map((block, index) => {
        const isNext =
          index === blocks.length - 1 && !block.source && block.turn === next && !!next;
        const message =
          block.message ?? (block.source === source ? older.get(block.turn!) : undefined);
        // An idle session starts its next turn at once, so that message is not shown as queued.
        const heading =
          isNext && isStarting ? waiting(next) : message && <MessageView message={message} />;
        return (
          <BlockView
            key={block.key}
            {...{ block, heading, isShell }}
            forkable={isMine ? id : undefined}
          />
        );
      })}
      {!hasLater && (
        <>
          {session.prompts.map((prompt) => (
            <PromptCard key={prompt.request_id} {...{ id, prompt, isMine }} />
          ))}
          {isFailed && <Failure {...props} />}
          {turns.queued.filter((turn) => turn !== blocks.at(-1)?.turn || !next).map(waiting)}
        </>
      )}
    </Scroller>
  );
}

export function Conversation(props: SessionProps) {
  const { session, log, isMine } = props;
  const events = log.events ?? NO_EVENTS;
  const [isFollowing, setFollowing] = useState(true);
  const history = useHistory(session.session_id, events, isFollowing);
  const turns = turnsOf(session, events);
  const { target } = useAttachments(session.session_id);
  const follow = () => setFollowing(true);
  useCommands([!isFollowing && { title: "Go to the latest", group: "Conversation", run: follow }]);
  return (
    <div className={session.agent === "shell" ? "talk talk-shell" : "talk"} {...(isMine && target)}>
      <Root value={rootOf(session)}>
        <ShownSession value={session.session_id}>
          {log.events ? (
            <Blocks {...props} turns={turns} scroller={{ history, isFollowing, setFollowing }} />
          ) : (
            <div className="talk-view">{!log.error && <Loading />}</div>
          )}
        </ShownSession>
      </Root>
      <Dock {...props} turns={turns} onSend={follow} />
      {isMine && log.events && (
        <>
          <EditRescue id={session.session_id} queued={turns.queued} events={events} />
          <AnswerRescue {...{ session, events }} />
        </>
      )}
    </div>
  );
}
