import { useEffect, useId, useState } from "preact/hooks";

/** Dispatched on `window` after each copy, so that only the latest button says "Copied". */
const COPIED = "berth-copied";

/** Shows `text` with a button that copies it. `label` names the text for screen readers. */
export function Copy({ text, label }: { text: string; label: string }) {
  const [last, setLast] = useState<{ text: string; caption: string }>();
  const caption = last?.text === text ? last.caption : "Copy";
  const id = useId();
  useEffect(() => {
    const reset = () => setLast(undefined);
    addEventListener(COPIED, reset);
    return () => removeEventListener(COPIED, reset);
  }, []);
  const copy = async () => {
    let caption = "Copied";
    try {
      await navigator.clipboard.writeText(text);
    } catch {
      // A page that is served over plain HTTP cannot use the clipboard.
      getSelection()?.selectAllChildren(document.getElementById(id)!);
      caption = "Selected";
    }
    dispatchEvent(new Event(COPIED));
    setLast({ text, caption });
  };
  return (
    <div class="copy">
      <code id={id}>{text}</code>
      <button type="button" title={label} onClick={copy}>
        {caption} <span class="visually-hidden">{label}</span>
      </button>
    </div>
  );
}
