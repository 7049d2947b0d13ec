// A row of code: one line in the unified view, and up to two in the split view.
import { type CSSProperties, memo, useEffect, useState } from "react";
import { languageOf, Tokens, useHighlighter } from "../../ui/highlight";
import { colour, knownColours } from "./colours";
import { count, reveal } from "./files";
import type { Line, Side } from "./lines";
import type { LinesRow } from "./rows";
import { useReview } from "./use-review";

/** A line that is scrolled past sooner than this is never coloured. */
const COLOUR_DELAY_MS = 20;
const MAX_LENGTH_SHOWN = 1000;

const SIGNS = { added: "+", removed: "−", same: "" };

/** A line's ending is named where it changed, or differs from the rest of its file. */
function endingNote({ ending, partner, kind }: Line, lines: Line[]) {
  if (ending === "none") return kind !== "same" && "No newline at end of file";
  const usual = (partner ?? lines[0]!).ending;
  return kind !== "same" && usual !== "none" && usual !== ending && ending;
}

/** A line wraps to just inside its own indentation. That would move the stops of tabs. */
const hangOf = (text: string) => (text.includes("\t") ? 0 : /^ {0,16}/.exec(text)![0].length + 2);

function Code({ row, line }: { row: LinesRow; line: Line }) {
  const { lines, file } = row;
  const highlight = useHighlighter(languageOf(file.path));
  const [coloured, setColoured] = useState(() => ({
    text: line.text,
    tokens: knownColours(lines, line),
  }));
  const [isWhole, setWhole] = useState(false);
  useEffect(() => {
    const paint = () => {
      const tokens = colour(lines, line, highlight);
      setColoured((old) => (old.tokens === tokens ? old : { text: line.text, tokens }));
    };
    const timer = setTimeout(paint, COLOUR_DELAY_MS);
    return () => clearTimeout(timer);
  }, [lines, line, highlight]);
  const rest = isWhole ? 0 : line.text.length - MAX_LENGTH_SHOWN;
  const isLink = file[line.kind === "removed" ? "old" : "new"]?.mode === "120000";
  const note = !isLink && endingNote(line, lines);
  return (
    <code className="review-code" style={{ "--hang": hangOf(line.text) } as CSSProperties}>
      {coloured.tokens && coloured.text === line.text ? (
        <Tokens tokens={coloured.tokens} />
      ) : (
        reveal(rest > 0 ? line.text.slice(0, MAX_LENGTH_SHOWN) : line.text)
      )}
      {rest > 0 && (
        <button type="button" className="review-note" onClick={() => setWhole(true)}>
          Show {count(rest, "more character")}
        </button>
      )}
      {note && <span className="review-note">{note}</span>}
    </code>
  );
}

interface CellProps {
  row: LinesRow;
  line?: Line;
  /** The half of the split view. */
  column?: Side;
  isSelected: boolean;
}

function Cell({ row, line, column, isSelected }: CellProps) {
  const { canComment } = useReview();
  if (!line) return <div className="review-cell filler" />;
  const side = column ?? (line.kind === "removed" ? "old" : "new");
  const numbers = (column ? [column] : (["old", "new"] as const)).map((shown) => (
    <span key={shown} className={shown} data-number={row[shown]?.[shown]} />
  ));
  const which = line.kind === "removed" ? "removed " : side === "old" ? "old " : "";
  const state = isSelected ? "selected" : row.isCommented[side] ? "commented" : "";
  return (
    <div className={`review-cell ${line.kind} ${state}`}>
      {canComment ? (
        <button
          type="button"
          className="review-numbers"
          tabIndex={-1}
          data-stop={column ?? ""}
          aria-label={`Comment on ${row.file.path}, ${which}line ${line[side]}`}
        >
          {numbers}
        </button>
      ) : (
        <span className="review-numbers">{numbers}</span>
      )}
      <span className="review-sign">{SIGNS[line.kind]}</span>
      <Code row={row} line={line} />
    </div>
  );
}

/** `selected` is the column that is being selected, or true in the unified view. */
export const LineRow = memo(function LineRow(props: { row: LinesRow; selected: Side | boolean }) {
  const { row, selected } = props;
  // A new or deleted file would leave one half empty.
  if (!useReview().isSplit || !row.file.old || !row.file.new) {
    return <Cell row={row} line={row.new ?? row.old} isSelected={!!selected} />;
  }
  return (
    <div className="review-halves">
      <Cell row={row} line={row.old} column="old" isSelected={selected === "old"} />
      <Cell row={row} line={row.new} column="new" isSelected={selected === "new"} />
    </div>
  );
});
