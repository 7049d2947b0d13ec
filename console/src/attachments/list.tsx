// The attachments of a message that was sent, or the images that a tool returned.
import { useQuery } from "@tanstack/react-query";
import { Download, File as FileIcon } from "lucide-react";
import { createContext, use, useState } from "react";
import { api } from "../api/client";
import { COSTLY } from "../api/queries";
import { size } from "../format";
import { ActionButton } from "../ui/button";
import { Dialog } from "../ui/dialog";
import { saveFile } from "../ui/save-file";
import "./attachments.css";
import { isPicture, Picture } from "./picture";
import type { Attachment } from "./use-attachments";

/** The id of the session whose conversation is shown. */
export const ShownSession = createContext("");

type Props = { id: string; file: Attachment };

async function fetchContent({ id, file: { digest } }: Props, signal?: AbortSignal) {
  const path = { id, digest };
  return (await api.getRaw("/v1/sessions/{id}/attachments/{digest}", { path, signal })).blob();
}

const download = async (props: Props) => saveFile(await fetchContent(props), props.file.name);

const FileButton = (props: Props) => (
  <ActionButton className="attachment" icon={FileIcon} run={() => download(props)}>
    <span className="truncate">{props.file.name}</span>
    <small>{size(props.file.bytes)}</small>
  </ActionButton>
);

function Thumbnail(props: Props) {
  const { name, digest } = props.file;
  const [isOpen, setOpen] = useState(false);
  const [isBroken, setBroken] = useState(false);
  const { data, error } = useQuery({
    ...COSTLY,
    queryKey: ["attachment", props.id, digest],
    queryFn: ({ signal }) => fetchContent(props, signal),
    gcTime: 60_000,
  });
  if (error || isBroken) return <FileButton {...props} />;
  return (
    <>
      <button className="thumbnail" aria-label={`Enlarge ${name}`} onClick={() => setOpen(true)}>
        {data && <Picture content={data} alt={name} onError={() => setBroken(true)} />}
      </button>
      <Dialog title={name} isOpen={isOpen} onClose={() => setOpen(false)} wide>
        {data && <Picture className="enlarged" content={data} alt={name} />}
        <div className="row end">
          <ActionButton icon={Download} run={() => download(props)}>
            Download
          </ActionButton>
        </div>
      </Dialog>
    </>
  );
}

/** `source` is the session that has the files, if they are from a fork's parent. */
export function AttachmentList({ files, source }: { files?: Attachment[]; source?: string }) {
  const id = source ?? use(ShownSession);
  if (!files?.length) return null;
  return (
    <ul className="attachments" aria-label="Attachments">
      {files.map((file, index) => (
        <li key={index}>
          {isPicture(file.name) ? (
            <Thumbnail {...{ id, file }} />
          ) : (
            <FileButton {...{ id, file }} />
          )}
        </li>
      ))}
    </ul>
  );
}
