// Turns comments into one message for the agent.
import { type Placed, type Ranges, sideOf } from "./anchor";
import { count, reveal } from "./files";

const MAX_QUOTED_LINES = 60;
const MAX_QUOTED_LINE_LENGTH = 500;

/** Such as "line 3" or "removed lines 3–5". */
export function describeLines(ranges: Ranges): string {
  const [start, end] = ranges[sideOf(ranges)]!;
  const lines = start === end ? `line ${start}` : `lines ${start}–${end}`;
  return ranges.new ? lines : `removed ${lines}`;
}

export const pathOf = ({ file, anchor }: Placed) => reveal(file?.path ?? anchor.path);

/** Long code keeps its start and its end. */
export function shorten(quote: string[]): string[] {
  const cut = (line: string) =>
    line.length > MAX_QUOTED_LINE_LENGTH
      ? `${line.slice(0, MAX_QUOTED_LINE_LENGTH).replace(/[\ud800-\udbff]$/, "")}…`
      : line;
  const half = MAX_QUOTED_LINES / 2;
  const omitted = ` … ${count(quote.length - MAX_QUOTED_LINES, "more line")} …`;
  const kept =
    quote.length > MAX_QUOTED_LINES
      ? [...quote.slice(0, half), omitted, ...quote.slice(-half)]
      : quote;
  return kept.map((line) => reveal(cut(line)));
}

/** Code cannot end its own block, since the marks around it are longer than any in it. */
const marksAround = (code: string, least: number) =>
  "`".repeat(Math.max(least, ...(code.match(/`+/g) ?? []).map((marks) => marks.length + 1)));

function section(comment: Placed, text: string): string {
  const { ranges, anchor } = comment;
  const path = pathOf(comment);
  const ticks = marksAround(path, 1);
  const name = [ticks, path, ticks].join(ticks.length > 1 ? " " : "");
  const where = ranges
    ? `${describeLines(ranges)}${ranges.new ? "" : " (numbered as before your changes)"}`
    : "on code that has since been changed or removed";
  const code = shorten(anchor.quote).join("\n");
  const fence = marksAround(code, 3);
  return `${name}, ${where}:\n${fence}diff\n${code}\n${fence}\n${text.trim()}`;
}

export function composeMessage(comments: Placed[], texts: Record<string, string>): string {
  const sections = comments.map((comment) => section(comment, texts[comment.id] ?? ""));
  const opening = `Please address ${sections.length === 1 ? "this comment" : `these ${sections.length} comments`} on your changes.`;
  return [opening, ...sections].join("\n\n");
}
