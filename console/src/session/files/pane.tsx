// The file browser: a folder or a file of the running sandbox, under its path.
import { useQuery } from "@tanstack/react-query";
import { ArrowUp, Download, House, RotateCw } from "lucide-react";
import { useEffect, useRef } from "react";
import { api, hasCode } from "../../api/client";
import { COSTLY } from "../../api/queries";
import { useStored } from "../../storage";
import { Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { CopyButton } from "../../ui/copy";
import { ErrorMessage } from "../../ui/error";
import { Loading } from "../../ui/layout";
import { isRunning, NotRunning } from "../not-running";
import type { SessionProps } from "../props";
import { ancestry, nameOf, parentOf, readable } from "./content";
import { download, Downloads } from "./download";
import "./files.css";
import { Folder, type Place } from "./folder";
import { readFile, Viewer } from "./viewer";

/** The agent's folder. */
const HOME: Place = { path: ".", kind: "folder" };

/** The events after which files may have changed. */
const CHANGES = ["turn_finished", "files_changed"];

async function load(id: string, { path, kind }: Place, signal: AbortSignal) {
  if (kind === "file") return readFile(id, path, signal);
  return api
    .get("/v1/sessions/{id}/fs/list", { path: { id }, query: { path, wake: false }, signal })
    .catch((error) =>
      !kind && hasCode(error, "copy_failed") ? readFile(id, path, signal) : Promise.reject(error),
    );
}

function Breadcrumbs({ path, open }: { path: string; open: (place: Place) => void }) {
  const nav = useRef<HTMLElement>(null);
  useEffect(() => void nav.current?.scrollTo({ left: nav.current.scrollWidth }), [path]);
  const paths = path.startsWith("/") ? ancestry(path) : [];
  return (
    <nav className="files-path" aria-label="Path" ref={nav}>
      {paths.map((one, index) => (
        <button
          key={one}
          type="button"
          aria-current={index === paths.length - 1 ? "location" : undefined}
          onClick={() => index < paths.length - 1 && open({ path: one, kind: "folder" })}
        >
          {readable(nameOf(one)) || "/"}
        </button>
      ))}
    </nav>
  );
}

function Browser({ session, log }: SessionProps) {
  const id = session.session_id;
  const [place, setPlace] = useStored(`files ${id}`, HOME);
  const pane = useRef<HTMLDivElement>(null);
  // Each read is in the audit log, so nothing is polled.
  const { data, error, refetch, isFetching } = useQuery({
    ...COSTLY,
    gcTime: 0,
    queryKey: ["files", id, place],
    queryFn: ({ signal }) => load(id, place, signal),
  });
  const changed = log.events?.findLast(({ type }) => CHANGES.includes(type))?.seq;
  useEffect(() => void (changed && refetch({ cancelRefetch: false })), [changed, refetch]);

  const path = data?.path ?? place.path;
  const isFolder = !!data && "entries" in data;
  const open = (next: Place) => {
    setPlace(next);
    // The row that had the focus is about to go.
    pane.current?.focus();
  };
  const canGoUp = path.startsWith("/") && path !== "/";
  const goUp = () => open({ path: parentOf(path), kind: "folder" });
  const save = () => download(id, path, isFolder);
  const saveTitle = isFolder ? "Download this folder" : "Download this file";
  useCommands([
    canGoUp && { title: "Go to the parent folder", group: "Files", keys: "u", run: goUp },
    data && { title: saveTitle, group: "Files", run: save },
  ]);
  return (
    <div className="files" ref={pane} tabIndex={-1}>
      <div className="files-bar">
        <Button kind="ghost" small icon={House} label="Workspace" onClick={() => open(HOME)} />
        <Button
          kind="ghost"
          small
          icon={ArrowUp}
          label="Parent folder"
          disabled={!canGoUp}
          onClick={goUp}
        />
        <Breadcrumbs path={path} open={open} />
        <CopyButton text={readable(path)} label="the path" />
        <Button
          kind="ghost"
          small
          icon={RotateCw}
          label="Refresh"
          aria-busy={isFetching}
          onClick={() => refetch()}
        />
        <Button
          kind="ghost"
          small
          icon={Download}
          label={saveTitle}
          disabled={!data}
          onClick={(event) => event.detail < 2 && save()}
        />
      </div>
      {error ? (
        <ErrorMessage error={error} retry={refetch} />
      ) : !data ? (
        <Loading />
      ) : "entries" in data ? (
        <Folder key={path} listing={data} open={open} />
      ) : (
        <Viewer key={path} content={data} download={save} />
      )}
      <Downloads />
    </div>
  );
}

export default function Files(props: SessionProps) {
  if (isRunning(props.session)) return <Browser {...props} />;
  return <NotRunning {...props} suspended="Its files are stored. Resume it to browse them." />;
}
