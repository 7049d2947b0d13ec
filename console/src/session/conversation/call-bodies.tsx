// What each kind of tool call has to show: a command, a diff, or its input as fields.
import { useMemo, useState } from "react";
import { Output } from "../../ui/ansi";
import { Highlighted, languageOf, Tokens, useHighlighter } from "../../ui/highlight";
import type { DiffLine } from "./edit-diff";
import { clip } from "./input";

const FIRST_DIFF_LINES = 14;

export function EditDiff({ lines, path }: { lines: DiffLine[]; path: string }) {
  const [limit, setLimit] = useState(FIRST_DIFF_LINES);
  const highlight = useHighlighter(languageOf(path));
  const count = lines.length <= limit + 2 ? lines.length : limit;
  const tokens = useMemo(
    () =>
      highlight(
        lines
          .slice(0, count)
          .map((line) => clip(line.text, 2000))
          .join("\n"),
      ),
    [highlight, lines, count],
  );
  return (
    <div className="call-panel call-diff">
      {lines.slice(0, count).map(({ sign }, index) => {
        const Line = sign === "+" ? "ins" : sign === "-" ? "del" : "span";
        return (
          <Line key={index} className="code" data-sign={sign === "-" ? "−" : sign}>
            <Tokens tokens={tokens[index] ?? []} />
          </Line>
        );
      })}
      {count < lines.length && (
        <button type="button" className="output-more" onClick={() => setLimit(limit + 1000)}>
          Show {(lines.length - count).toLocaleString("en")} more lines
        </button>
      )}
    </div>
  );
}

/** A command. With `isWhole`, none of it is folded away unless it is too long to render. */
export function Command({ text, isWhole }: { text: string; isWhole?: boolean }) {
  const lines = isWhole ? 300 : 6;
  const isShort = text.length <= lines * 160 && text.split("\n").length <= lines;
  return (
    <div className="call-command">
      {isShort && text === visible(text) ? (
        <pre>
          <Highlighted text={text} language="bash" />
        </pre>
      ) : (
        <Output text={visible(text)} lines={lines} keep="start" />
      )}
    </div>
  );
}

/** Input is not terminal output: a control character in it must not hide what is beside it. */
const visible = (text: string) =>
  // eslint-disable-next-line no-control-regex
  text.replace(/[\0-\x08\x0b-\x1f]/g, (it) => String.fromCharCode(0x2400 + it.charCodeAt(0)));

const MAX_FIELDS = 50;

/** Any input, as names and values. */
export function Fields({ input }: { input: unknown }) {
  const isRecord = typeof input === "object" && input !== null && !Array.isArray(input);
  const entries = isRecord ? Object.entries(input) : [];
  const fields = isRecord && entries.length <= MAX_FIELDS ? entries : [["input", input] as const];
  const shown = (value: unknown) =>
    visible(typeof value === "string" ? value : (JSON.stringify(value, null, 2) ?? ""));
  if (fields.length === 0) return null;
  return (
    <dl className="call-fields">
      {fields.map(([name, value]) => (
        <div key={name}>
          <dt>{clip(name, 60).replaceAll("_", " ")}</dt>
          <dd>
            <Output text={shown(value)} lines={12} keep="start" />
          </dd>
        </div>
      ))}
    </dl>
  );
}
