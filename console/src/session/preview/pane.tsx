// The preview pane: one of the session's web servers, in a frame.
import { AppWindow, ExternalLink, Lock, RotateCw, Users } from "lucide-react";
import { type FormEvent, useState } from "react";
import { api } from "../../api/client";
import { useGet } from "../../api/queries";
import type { Schemas } from "../../api/types";
import { useStored } from "../../storage";
import { ActionButton, Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { Copy, CopyButton } from "../../ui/copy";
import { ErrorMessage } from "../../ui/error";
import { Empty, Loaded, Loading } from "../../ui/layout";
import { toast } from "../../ui/toast";
import { isRunning, NotRunning } from "../not-running";
import type { SessionProps } from "../props";
import "./preview.css";
import { useTicket } from "./ticket";

type Port = Schemas["Port"];

/** Dev servers' usual ports. One of these is shown before, say, a database's. */
const WEB_PORTS = [5173, 3000, 4200, 4321, 8080, 8000, 5000, 80];

/** The page keeps its own origin, and cannot navigate the console away. */
const SANDBOX =
  "allow-scripts allow-same-origin allow-forms allow-modals allow-downloads allow-popups " +
  "allow-popups-to-escape-sandbox allow-pointer-lock";

function Frame(props: { id: string; port: number; path: string; reload: () => void }) {
  const { url, error } = useTicket(props.id, String(props.port), props.path);
  if (error) return <ErrorMessage error={error} retry={props.reload} />;
  if (!url) return <Loading />;
  return <iframe title={`Preview of port ${props.port}`} src={url} sandbox={SANDBOX} />;
}

interface PreviewProps extends SessionProps {
  port: Port;
  ports: Port[];
  choose: (port: number) => void;
}

function Preview({ session, isMine, port: { port, url, shared }, ports, choose }: PreviewProps) {
  const id = session.session_id;
  const [path, setPath] = useStored(`preview path ${id} ${port}`, "/");
  const [typed, setTyped] = useState(path);
  const [loads, setLoads] = useState(0);
  const reload = () => setLoads(loads + 1);
  const address = url!.replace(/\/$/, "") + path;
  const onSubmit = (event: FormEvent) => {
    event.preventDefault();
    // A dev server prints its whole address, and people paste that.
    const next = `/${typed.trim().replace(/^(https?:\/\/[^/]*)?\/?/, "")}`;
    setPath(next);
    setTyped(next);
    reload();
  };
  const toggleSharing = async () => {
    const options = { path: { id, port: String(port) } };
    if (shared) await api.delete("/v1/sessions/{id}/ports/{port}/shared", options);
    else await api.put("/v1/sessions/{id}/ports/{port}/shared", options);
    toast(shared ? "The preview is private." : "Everyone on your team can open this preview.");
  };
  const sharingTitle = shared ? "Stop sharing the preview" : "Share the preview with your team";
  useCommands([
    { title: "Reload the preview", group: "Preview", run: reload },
    isMine && { title: sharingTitle, group: "Preview", run: toggleSharing },
  ]);
  return (
    <div className="preview">
      <form className="preview-bar" onSubmit={onSubmit}>
        <Button kind="ghost" small icon={RotateCw} label="Reload" onClick={reload} />
        <select aria-label="Port" value={port} onChange={({ target }) => choose(+target.value)}>
          {!ports.some((one) => one.port === port) && <option value={port}>{port} (closed)</option>}
          {ports.map((one) => (
            <option key={one.port} value={one.port}>
              {one.port} {one.process}
            </option>
          ))}
        </select>
        <input
          aria-label="Path"
          autoCapitalize="off"
          spellCheck={false}
          value={typed}
          onChange={({ target }) => setTyped(target.value)}
        />
        {isMine && (
          <ActionButton
            kind="ghost"
            small
            icon={shared ? Users : Lock}
            label={sharingTitle}
            run={toggleSharing}
          >
            <span className="preview-access">{shared ? "Shared" : "Share"}</span>
          </ActionButton>
        )}
        <CopyButton text={address} label="the link" />
        <a
          className="button ghost small icon-only"
          href={address}
          target="_blank"
          rel="noopener noreferrer"
          aria-label="Open in a new tab"
          title="Open in a new tab"
        >
          <ExternalLink aria-hidden />
        </a>
      </form>
      <Frame key={loads} {...{ id, port, path, reload }} />
    </div>
  );
}

function Ports({ ports, ...props }: SessionProps & { ports: Port[] }) {
  const id = props.session.session_id;
  const [chosen, choose] = useStored(`preview port ${id}`, 0);
  const [last, setLast] = useState<Port>();
  const find = (number?: number) => ports.find((one) => one.port === number);
  // A server that restarts keeps its frame, so that its page can reconnect.
  const port =
    last && (last.port === chosen || !find(chosen))
      ? (find(last.port) ?? (props.isMine ? last : ports[0]))
      : ([chosen, ...WEB_PORTS].map(find).find(Boolean) ?? ports[0]);
  if (port !== last) setLast(port);
  if (!port) {
    return props.isMine ? (
      <Empty icon={AppWindow} title="No server is running">
        Ask the agent to start one, or start it in the terminal. It appears here by itself.
      </Empty>
    ) : (
      <Empty icon={Lock} title="No preview is shared">
        Only the session’s owner can share one.
      </Empty>
    );
  }
  if (!port.url) {
    return (
      <Empty icon={AppWindow} title="Previews are not set up on this server">
        <div className="stack">
          Its operator has not given it a domain for previews. You can still reach the port from
          your own machine:
          <Copy text={`berth forward ${id} ${port.port}`} label="the command" />
        </div>
      </Empty>
    );
  }
  return <Preview key={port.port} {...props} {...{ port, ports, choose }} />;
}

function Live(props: SessionProps) {
  const id = props.session.session_id;
  const ports = useGet("/v1/sessions/{id}/ports", { path: { id }, refreshSecs: 3 });
  // A failed poll must not take away a page that is in use.
  if (ports.data) return <Ports {...props} ports={ports.data} />;
  return <Loaded from={ports}>{() => null}</Loaded>;
}

export default function PreviewPane(props: SessionProps) {
  if (isRunning(props.session)) return <Live {...props} />;
  const text = "Its servers have stopped. Those in the start script come back when it resumes.";
  return <NotRunning {...props} suspended={text} />;
}
