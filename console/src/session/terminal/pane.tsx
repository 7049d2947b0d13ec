// The terminal pane: the session's shells, and a terminal for the one that is chosen.
import { useQuery } from "@tanstack/react-query";
import type { Terminal } from "@xterm/xterm";
import { Plus, SquareTerminal, Trash2 } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { hasCode } from "../../api/client";
import { useStored } from "../../storage";
import { ActionButton, Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { ErrorMessage } from "../../ui/error";
import { Empty, Loaded, Spinner } from "../../ui/layout";
import type { SessionProps } from "../props";
import { loadFont, openScreen } from "./screen";
import { endShell, Link, listShells, type Shell, type Status } from "./shells";
import "./terminal.css";
import { TouchKeys } from "./touch-keys";

const AWAKE = ["idle", "running", "needs_input"];

/** What has the focus when the user has just gone to this pane. */
const JUST_CHOSEN = 'a[href$="/terminal"], section[aria-label="Terminal"]';

/** One use of the terminal. A new object starts the terminal afresh. */
interface Visit {
  /** Without one, a shell is started. */
  shell?: Shell;
  takesFocus: boolean;
}

export default function TerminalPane({ session }: SessionProps) {
  return <Shells key={session.session_id} id={session.session_id} state={session.state} />;
}

function Shells({ id, state }: { id: string; state: SessionProps["session"]["state"] }) {
  const isAwake = AWAKE.includes(state);
  const list = useQuery({
    queryKey: ["shells", id, isAwake],
    queryFn: () => listShells(id),
    placeholderData: (earlier) => earlier,
    gcTime: 0,
  });
  const [lastKey, setLastKey] = useStored<number | null>(`shell ${id}`, null);
  const [isSpoken, setSpoken] = useStored("terminal for screen readers", false);
  const [visit, setVisit] = useState<Visit | null>();
  const [status, setStatus] = useState<Status>();
  /** The shell that the terminal shows, which may have ended. */
  const [shown, setShown] = useState<Shell>();
  const isLive = status?.kind === "joined" || status?.kind === "waiting";
  const joined = isLive ? shown : undefined;
  const newButton = useRef<HTMLButtonElement>(null);
  const begin = (next: Visit) => {
    setStatus({ kind: "waiting", message: "Connecting…" });
    setShown(next.shell);
    setVisit(next);
  };
  const open = (shell?: Shell) => begin({ shell, takesFocus: true });

  // A shell opens by itself only at first, and only if the session is awake or a link asked.
  if (visit === undefined && list.data) {
    const shell = list.data.find(({ key }) => key === lastKey) ?? list.data[0];
    const takesFocus = !!document.activeElement?.matches(JUST_CHOSEN);
    if (shell || isAwake || history.state?.opensShell) begin({ shell, takesFocus });
    else setVisit(null);
  }

  const report = (next: Status) => {
    setStatus(next);
    if (next.kind === "waiting") return;
    if (next.kind === "joined") {
      setShown(next.shell);
      setLastKey(next.shell.key);
    }
    list.refetch();
  };

  useCommands([
    { group: "Terminal", title: "New shell", run: () => open() },
    {
      group: "Terminal",
      title: `Turn the terminal's screen reader mode ${isSpoken ? "off" : "on"}`,
      run: () => setSpoken(!isSpoken),
    },
  ]);

  return (
    <div className="terminal-pane">
      {visit ? (
        <>
          <div className="terminal-bar">
            <div className="terminal-shells" role="group" aria-label="Shells">
              {list.data?.map((shell) => (
                <Button
                  key={shell.key}
                  kind="ghost"
                  small
                  title={shell.command}
                  aria-pressed={shell.key === joined?.key}
                  onClick={() => open(shell)}
                >
                  Shell {shell.number}
                </Button>
              ))}
            </div>
            <Button
              ref={newButton}
              kind="ghost"
              small
              icon={Plus}
              label="New shell"
              onClick={(event) => event.detail < 2 && open()}
            />
            <span className="terminal-hint">Ctrl+M leaves the terminal</span>
            {joined && (
              <ActionButton
                kind="ghost"
                small
                icon={Trash2}
                label="End this shell"
                confirmation={{
                  title: `End shell ${joined.number}?`,
                  body: "Everything that runs in it is stopped. Its files stay.",
                  action: "End shell",
                }}
                run={() => endShell(id, joined.number)}
              />
            )}
          </div>
          {status && <StatusLine status={status} start={() => open()} retry={() => open(shown)} />}
          <Screen
            id={id}
            visit={visit}
            isSpoken={isSpoken}
            report={report}
            leave={() => newButton.current?.focus()}
          />
        </>
      ) : (
        <Loaded from={list}>{() => <NoShell state={state} start={() => open()} />}</Loaded>
      )}
    </div>
  );
}

const WHY_NO_SHELL: Record<string, string> = {
  suspended: "The session is suspended. Opening a shell wakes it.",
  failed: "The session has failed. If its setup failed, a shell opens as the script left it.",
  archived: "The session is archived. Unarchive it to open a shell.",
};

function NoShell({ state, start }: { state: string; start: () => void }) {
  const action = state !== "archived" && (
    <Button kind="primary" onClick={start}>
      Open a shell
    </Button>
  );
  return (
    <Empty icon={SquareTerminal} title="No shell is running" action={action}>
      {WHY_NO_SHELL[state] ?? "A shell has the agent's folder, variables and network rules."}
    </Empty>
  );
}

function StatusLine(props: { status: Status; start: () => void; retry: () => void }) {
  const { status, start, retry } = props;
  const ended = (text: string) => (
    <div className="terminal-status" role="status">
      {text}
      <Button small onClick={start}>
        Open a shell
      </Button>
    </div>
  );
  switch (status.kind) {
    case "joined":
      return null;
    case "waiting":
      return (
        <div className="terminal-status floating" role="status">
          <Spinner /> {status.message}
        </div>
      );
    case "exited":
      return ended(
        status.status ? `The shell ended with status ${status.status}.` : "The shell has ended.",
      );
    case "failed": {
      const { error } = status;
      if (hasCode(error, "shell_not_found")) return ended("The shell has ended.");
      if (hasCode(error, "sandbox_stopped") || hasCode(error, "session_not_running")) {
        return ended("The shell ended when the session's sandbox stopped.");
      }
      return <ErrorMessage error={error} retry={retry} />;
    }
  }
}

interface ScreenProps {
  id: string;
  visit: Visit;
  isSpoken: boolean;
  report: (status: Status) => void;
  leave: () => void;
}

function Screen(props: ScreenProps) {
  const { id, visit, isSpoken } = props;
  const element = useRef<HTMLDivElement>(null);
  const [terminal, setTerminal] = useState<Terminal>();
  const latest = useRef(props);
  latest.current = props;

  useEffect(() => {
    const ending = new AbortController();
    const { signal } = ending;
    loadFont().then(() => {
      if (signal.aborted || !element.current) return;
      const opened = openScreen(element.current, () => latest.current.leave(), signal);
      setTerminal(opened);
      if (visit.takesFocus) opened.focus();
      return new Link(id, visit.shell, opened, (next) => latest.current.report(next), signal).run();
    });
    return () => ending.abort();
  }, [id, visit]);

  useEffect(() => {
    if (terminal) terminal.options.screenReaderMode = isSpoken;
  }, [terminal, isSpoken]);

  return (
    <>
      <div className="terminal-screen" ref={element} />
      {terminal && <TouchKeys terminal={terminal} />}
    </>
  );
}
