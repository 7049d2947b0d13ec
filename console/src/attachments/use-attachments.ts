// The files that will go with a message. Each is uploaded as soon as it is chosen.
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex } from "@noble/hashes/utils.js";
import type { ClipboardEvent, DragEvent } from "react";
import { putFile } from "../api/client";
import type { Schemas } from "../api/types";
import { useStored } from "../storage";
import { showError } from "../ui/toast";

export type Attachment = Schemas["Attachment"];

const MAX_BYTES = 100 * 2 ** 20;
const MAX_COUNT = 20;

export interface Upload {
  name: string;
  controller: AbortController;
  done: Promise<void>;
}

/** The files that were chosen in this tab, by digest, for their thumbnails. */
export const chosenFiles = new Map<string, Blob>();

/** A page that is served over plain HTTP has no `crypto.subtle`. */
async function digestOf(file: File) {
  const hash = sha256.create();
  const reader = file.stream().getReader();
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read())
    hash.update(chunk.value);
  return `sha256:${bytesToHex(hash.digest())}`;
}

async function upload(file: File, signal: AbortSignal): Promise<Attachment> {
  if (file.size > MAX_BYTES)
    throw new Error(`${file.name} is larger than the limit of 100 MiB. Compress or split it.`);
  const digest = await digestOf(file).catch(() => {
    throw new Error(`${file.name} cannot be read. If it is a folder, attach an archive of it.`);
  });
  await putFile("/v1/attachments/{digest}", { digest }, file, signal).catch((error: Error) => {
    throw new Error(`${file.name} was not attached. ${error.message}`);
  });
  chosenFiles.set(digest, file);
  return { name: file.name, digest, bytes: file.size };
}

const isSame = (one: Attachment, other: Attachment) =>
  one.digest === other.digest && one.name === other.name;

export type Attachments = ReturnType<typeof useAttachments>;

export function useAttachments(key: string) {
  const [files, setFiles] = useStored<Attachment[]>(`attachments ${key}`, []);
  const [uploads, setUploads] = useStored<Upload[]>(`uploads ${key}`, [], { isSecret: true });
  const restore = (more: Attachment[] = []) =>
    setFiles((old) => [...old, ...more.filter((it) => !old.some((other) => isSame(it, other)))]);
  const remove = (gone: Attachment[]) => {
    gone.forEach(({ digest }) => chosenFiles.delete(digest));
    setFiles((old) => old.filter((it) => !gone.some((other) => isSame(it, other))));
  };
  const add = (chosen: File[]) => {
    if (files.length + uploads.length + chosen.length > MAX_COUNT)
      return showError(new Error(`A message can have ${MAX_COUNT} files. Attach one archive.`));
    for (const file of chosen) {
      const controller = new AbortController();
      const done = upload(file, controller.signal).then((it) => restore([it]));
      const current = { name: file.name, controller, done };
      setUploads((old) => [...old, current]);
      const askBeforeLeaving = (event: Event) => event.preventDefault();
      addEventListener("beforeunload", askBeforeLeaving);
      done
        .catch((error: Error) => controller.signal.aborted || showError(error))
        .finally(() => {
          removeEventListener("beforeunload", askBeforeLeaving);
          setUploads((old) => old.filter((it) => it !== current));
        });
    }
  };
  const hasFiles = (event: DragEvent) => event.dataTransfer.types.includes("Files");
  return {
    files,
    uploads,
    add,
    remove,
    restore,
    /** Calls `send` with the files once they are all uploaded, and forgets them if it succeeds. */
    async sendWith<T>(send: (attachments?: Attachment[]) => Promise<T>): Promise<T> {
      await Promise.all(uploads.map(({ done }) => done)).catch(() => {
        throw new Error("Nothing was sent, because a file was not attached.");
      });
      let latest: Attachment[] = [];
      setFiles((now) => (latest = now));
      const result = await send(latest.length > 0 ? latest : undefined);
      remove(latest);
      return result;
    },
    /** For the element on which files can be pasted or dropped. */
    target: {
      onPaste(event: ClipboardEvent) {
        const { files, types } = event.clipboardData;
        // Office programs copy text together with a picture of it.
        if (files.length === 0 || (types.includes("text/plain") && types.includes("text/html")))
          return;
        event.preventDefault();
        add([...files]);
      },
      onDragOver: (event: DragEvent) => hasFiles(event) && event.preventDefault(),
      onDrop(event: DragEvent) {
        if (!hasFiles(event)) return;
        event.preventDefault();
        add([...event.dataTransfer.files]);
      },
    },
  };
}
