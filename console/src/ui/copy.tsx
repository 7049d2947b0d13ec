// Copying text to the clipboard.
import { Check, Copy as CopyIcon } from "lucide-react";
import { useEffect, useState } from "react";
import { ActionButton } from "./button";

export async function copyText(text: string) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text);
  // A page that is served over plain HTTP has only the older way.
  const onCopy = (event: ClipboardEvent) => {
    event.clipboardData?.setData("text/plain", text);
    event.preventDefault();
  };
  addEventListener("copy", onCopy);
  const isCopied = document.execCommand("copy");
  removeEventListener("copy", onCopy);
  if (!isCopied) throw new Error("The browser did not allow copying. Select the text to copy it.");
}

interface Props {
  text: string;
  /** Names the text for screen readers, such as "the token". */
  label: string;
}

export function CopyButton({ text, label }: Props) {
  const [isCopied, setCopied] = useState(false);
  useEffect(() => {
    const timer = isCopied ? setTimeout(() => setCopied(false), 1500) : undefined;
    return () => clearTimeout(timer);
  }, [isCopied]);
  return (
    <ActionButton
      kind="ghost"
      small
      icon={isCopied ? Check : CopyIcon}
      label={isCopied ? `Copied ${label}` : `Copy ${label}`}
      run={() => copyText(text).then(() => setCopied(true))}
    />
  );
}

/** Shows `text` with a button that copies it. */
export const Copy = (props: Props) => (
  <div className="copy">
    <code>{props.text}</code>
    <CopyButton {...props} />
  </div>
);
