// Choosing the files that go with a message, and showing them until it is sent.
import { File as FileIcon, Paperclip, X } from "lucide-react";
import { useRef } from "react";
import { size } from "../format";
import { Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { Spinner } from "../ui/layout";
import "./attachments.css";
import { isPicture, Picture } from "./picture";
import { type Attachments, chosenFiles } from "./use-attachments";

type Props = { attachments: Attachments };

export function AttachButton({ attachments }: Props) {
  const input = useRef<HTMLInputElement>(null);
  const choose = () => input.current?.click();
  useCommands([{ title: "Attach files", group: "Conversation", run: choose }]);
  return (
    <>
      <Button kind="ghost" icon={Paperclip} label="Attach files" onClick={choose} />
      <input
        ref={input}
        type="file"
        multiple
        hidden
        onChange={({ target }) => {
          attachments.add([...target.files!]);
          target.value = "";
        }}
      />
    </>
  );
}

const Remove = ({ name, run }: { name: string; run: () => void }) => (
  <Button
    kind="ghost"
    small
    icon={X}
    label={`Remove ${name}`}
    onClick={(event) => event.detail < 2 && run()}
  />
);

export function ChosenFiles({ attachments: { files, uploads, remove } }: Props) {
  if (files.length + uploads.length === 0) return null;
  return (
    <ul className="attachments chosen" aria-label="Files to send">
      {files.map((file) => {
        const content = isPicture(file.name) && chosenFiles.get(file.digest);
        return (
          <li key={file.digest + file.name} className="attachment">
            {content ? <Picture content={content} alt="" /> : <FileIcon aria-hidden />}
            <span className="truncate">{file.name}</span>
            <small>{size(file.bytes)}</small>
            <Remove name={file.name} run={() => remove([file])} />
          </li>
        );
      })}
      {uploads.map(({ name, controller }, index) => (
        <li key={index} className="attachment" aria-busy>
          <Spinner />
          <span className="truncate">{name}</span>
          <Remove name={name} run={() => controller.abort()} />
        </li>
      ))}
    </ul>
  );
}
