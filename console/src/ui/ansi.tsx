// A program's output, with its colours.
import { useMemo, useState } from "react";
import "./ansi.css";
import { colourSpans, screenLines } from "./terminal-text";

export function Ansi({ text }: { text: string }) {
  const spans = useMemo(() => colourSpans(text), [text]);
  return spans.map(({ text, className }, index) =>
    className ? (
      <span key={index} className={className}>
        {text}
      </span>
    ) : (
      text
    ),
  );
}

/** A line that wraps counts as several. */
const CHARACTERS_PER_LINE = 160;
const LINES_PER_CLICK = 2000;

interface Props {
  text: string;
  /** How many lines to show until the user asks for more. */
  lines: number;
  /** Which end of a longer text to show. The default is its end. */
  keep?: "start" | "end";
}

export function Output({ text, lines, keep = "end" }: Props) {
  const [added, setAdded] = useState(0);
  const all = useMemo(() => (text.endsWith("\n") ? text.slice(0, -1) : text).split("\n"), [text]);
  // A button in place of a line or two would save no room.
  const limit = added + (all.length <= lines + 2 ? lines + 2 : lines);
  const kept = useMemo(() => {
    const part = keep === "end" ? all.slice(-limit) : all.slice(0, limit);
    return screenLines(`${part.join("\n")}\n`).join("\n");
  }, [all, keep, limit]);
  const room = limit * CHARACTERS_PER_LINE;
  const shown = keep === "end" ? kept.slice(-room) : kept.slice(0, room);
  const hidden = all.length - limit;
  const more = (hidden > 0 || shown.length < kept.length) && (
    <button type="button" className="output-more" onClick={() => setAdded(added + LINES_PER_CLICK)}>
      {hidden > 0
        ? `Show ${hidden.toLocaleString("en")} ${keep === "end" ? "earlier" : "more"} lines`
        : "Show more"}
    </button>
  );
  return (
    <div className="output">
      {keep === "end" && more}
      <pre>
        <Ansi text={`${shown}\n`} />
      </pre>
      {keep === "start" && more}
    </div>
  );
}
