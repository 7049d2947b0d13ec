// Saving a session's file or folder. A plain link would lack the console's key, so it is fetched.
import { saveFile } from "../../ui/save-file";
import { api } from "../../api/client";
import { size } from "../../format";
import { Button } from "../../ui/button";
import { Spinner } from "../../ui/layout";
import { createStore } from "../../ui/store";
import { showError } from "../../ui/toast";
import { nameOf, readable } from "./content";

interface Download {
  name: string;
  bytes: number;
  controller: AbortController;
}

/** A download goes on when the user leaves the pane. */
const downloads = createStore<Download[]>([]);

/** Saves a file, or a folder as a tar archive. Nothing is saved unless all of it arrives. */
export async function download(id: string, path: string, isFolder: boolean) {
  const name = readable(nameOf(path) || "root") + (isFolder ? ".tar" : "");
  const current = { name, bytes: 0, controller: new AbortController() };
  const { signal } = current.controller;
  downloads.set([...downloads.get(), current]);
  const redraw = setInterval(() => downloads.set([...downloads.get()]), 250);
  const counter = new TransformStream<Uint8Array, Uint8Array>({
    transform(chunk, out) {
      current.bytes += chunk.length;
      out.enqueue(chunk);
    },
  });
  try {
    const route = isFolder ? "/v1/sessions/{id}/fs/archive" : "/v1/sessions/{id}/fs/file";
    const { body } = await api.getRaw(route, { path: { id }, query: { path }, signal });
    // With this type, the blob's URL can never be shown as a page.
    const headers = { "content-type": "application/octet-stream" };
    const blob = await new Response(body!.pipeThrough(counter), { headers }).blob().catch(() => {
      throw new Error(`The download of ${name} was cut short, so nothing was saved. Try again.`);
    });
    saveFile(blob, name);
  } catch (error) {
    if (!signal.aborted) showError(error as Error);
  } finally {
    clearInterval(redraw);
    downloads.set(downloads.get().filter((other) => other !== current));
  }
}

export const Downloads = () =>
  downloads.useValue().map(({ name, bytes, controller }, index) => (
    <div key={index} className="files-note">
      <Spinner />
      <span className="truncate">
        Downloading {name} · {size(bytes)}
      </span>
      <Button kind="ghost" small onClick={() => controller.abort()}>
        Cancel
      </Button>
    </div>
  ));
