// The Changes pane: a session's diff, comments on it, and its pull request.
import { FileDiff } from "lucide-react";
import { type KeyboardEvent, useLayoutEffect, useMemo, useRef, useState } from "react";
import { flushSync } from "react-dom";
import { useLocation } from "wouter";
import { hasCode } from "../../api/client";
import { useHasRoomForPane } from "../../shell/layout";
import { useStored } from "../../storage";
import { Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { ErrorMessage } from "../../ui/error";
import { Empty, Loading, Spinner } from "../../ui/layout";
import { toast } from "../../ui/toast";
import type { SessionProps } from "../props";
import "./code.css";
import { FileTree } from "./file-tree";
import { List } from "./list";
import { useNavigation } from "./navigation";
import "./pane.css";
import { PullRequest } from "./pull-request";
import { SendBar } from "./send-bar";
import { Toolbar } from "./toolbar";
import type { Changes } from "./use-changes";
import { Review, type ReviewState, useReviewState } from "./use-review";
import { useScroller } from "./use-scroller";

/** In a narrower pane, the tree covers the diff until a file is chosen. */
const MIN_WIDTH_FOR_TREE = 820;
const MIN_WIDTH_FOR_SPLIT = 520;

function useWidth() {
  const ref = useRef<HTMLDivElement>(null);
  const [room, setRoom] = useState({ forTree: false, forSplit: true });
  useLayoutEffect(() => {
    const measure = () => {
      const width = ref.current?.clientWidth ?? 0;
      const [forTree, forSplit] = [width >= MIN_WIDTH_FOR_TREE, width >= MIN_WIDTH_FOR_SPLIT];
      setRoom((old) =>
        old.forTree === forTree && old.forSplit === forSplit ? old : { forTree, forSplit },
      );
    };
    const observer = new ResizeObserver(measure);
    observer.observe(ref.current!);
    measure();
    return () => observer.disconnect();
  }, []);
  return [ref, room] as const;
}

/** What to say when there is no diff, or the one that is shown may be old. */
function Status({ session, isMine, changes }: SessionProps & { changes: Changes }) {
  const { state } = session;
  const hasFiles = changes.files.length > 0;
  const hasNoFilesYet = hasCode(changes.error, "nothing_to_export");
  if (changes.error && !hasNoFilesYet) {
    return <ErrorMessage error={changes.error} retry={changes.refresh} />;
  }
  if (!changes.isLoaded && !hasNoFilesYet) return <Loading />;
  if (changes.isWaking) {
    return (
      <p className={hasFiles ? "callout" : "loading"} role="status">
        <Spinner /> {session.waiting ?? "Starting a sandbox to read the changes…"}
      </p>
    );
  }
  const isAtRest = ["suspended", "archived", "failed"].includes(state);
  if (!changes.isCurrent && isAtRest && !hasNoFilesYet) {
    const button = (isMine || state !== "archived") && (
      <Button small={hasFiles} onClick={changes.refresh}>
        Read the changes
      </Button>
    );
    return hasFiles ? (
      <div className="callout">
        <span>The files may have changed since this diff was made.</span> {button}
      </div>
    ) : (
      <Empty icon={FileDiff} title="The changes have not been read" action={button}>
        {button ? "Reading them starts a sandbox for a moment." : "Only its owner can read them."}
      </Empty>
    );
  }
  if (hasFiles) return null;
  const isWorking = ["queued", "starting", "running", "needs_input"].includes(state);
  return (
    <Empty icon={FileDiff} title={isWorking ? "No changes yet" : "No changes"}>
      {isWorking
        ? "They appear here when the turn ends."
        : "The session's edits appear here, committed or not."}
    </Empty>
  );
}

interface BodyProps {
  state: ReviewState;
  hasTree: boolean;
  showTree: (isShown: boolean) => void;
  isTreeBeside: boolean;
  onSent: () => void;
}

function Body({ state, hasTree, showTree, isTreeBeside, onSent }: BodyProps) {
  const { rows, actions } = state;
  const scroller = useScroller(actions.id, rows, !!state.filter);
  const { file, goToFile, stepComment } = useNavigation(state, scroller);
  const filterRef = useRef<HTMLInputElement>(null);
  const findFile = () => {
    flushSync(() => showTree(true));
    filterRef.current?.select();
    filterRef.current?.focus();
  };
  useCommands([{ group: "Review", title: "Find a changed file", keys: "t", run: findFile }]);
  const leaveTree = (path?: string) => {
    if (!isTreeBeside) showTree(false);
    if (path !== undefined) goToFile(path);
  };
  const comments = useMemo(
    () => rows.flatMap((row) => (row.type === "comment" ? row.comment : [])),
    [rows],
  );
  const onKeyDown = (event: KeyboardEvent) => {
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    document.forms.namedItem(`review-send-${actions.id}`)?.requestSubmit();
  };
  return (
    <>
      <div className={isTreeBeside ? "review-body" : "review-body narrow"} onKeyDown={onKeyDown}>
        {hasTree && state.changes.files.length > 0 && (
          <FileTree
            {...{ state, filterRef }}
            current={file?.path}
            onChoose={(chosen) => leaveTree(chosen.path)}
            onEscape={() => leaveTree(file?.path)}
          />
        )}
        <List {...{ state, scroller }} />
      </div>
      <SendBar {...{ comments, onSent }} goToComment={stepComment} />
    </>
  );
}

function Pane(props: SessionProps) {
  const [ref, room] = useWidth();
  const [prefersSplit, setSplit] = useStored("review split", false);
  const [prefersTree, setPrefersTree] = useStored("review tree", true);
  const [isTreeOver, setTreeOver] = useState(false);
  const hasTree = room.forTree ? prefersTree : isTreeOver;
  const showTree = room.forTree ? setPrefersTree : setTreeOver;
  const state = useReviewState(props, prefersSplit && room.forSplit);
  const { changes } = state;

  const [, navigate] = useLocation();
  const isBesideConversation = useHasRoomForPane();
  const showTurn = (done: string) =>
    isBesideConversation ? toast(done) : navigate(`/sessions/${props.session.session_id}`);
  // Until a diff has been read, every comment would seem to have lost its code.
  const hasDiff = changes.files.length > 0 || (changes.isCurrent && state.rows.length > 0);
  return (
    <div className="review" ref={ref}>
      <Review value={state.actions}>
        <Toolbar
          {...{ state, hasTree }}
          toggleTree={() => showTree(!hasTree)}
          toggleSplit={room.forSplit ? () => setSplit(!prefersSplit) : undefined}
        >
          <PullRequest {...props} hasChanges={changes.files.length > 0} showTurn={showTurn} />
        </Toolbar>
        <div className={hasDiff ? "review-status" : "review-status alone"}>
          <Status {...props} changes={changes} />
        </div>
        {hasDiff && (
          <Body
            {...{ state, hasTree, showTree }}
            isTreeBeside={room.forTree}
            onSent={() => showTurn("The comments were sent.")}
          />
        )}
      </Review>
    </div>
  );
}

export default function ChangesPane(props: SessionProps) {
  return <Pane key={props.session.session_id} {...props} />;
}
