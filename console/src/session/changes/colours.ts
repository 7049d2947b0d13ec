// Colours a line: its syntax, and the words in which it differs from its partner.
import { diffArrays } from "diff";
import type { Highlighter, Token } from "../../ui/highlight";
import { reveal } from "./files";
import { isNext, isOn, type Line } from "./lines";

/** Syntax is worked out for this many lines at a time, when one of them comes near the view. */
const BLOCK_LINES = 100;
const MAX_COLOURED_LENGTH = 1000;

/** Lines that have less in common are marked whole. */
const MIN_SHARED = 0.25;

type Span = [start: number, end: number];

/** The parts of `removed` and of `added` that the other lacks. */
export function changedWords(removed: string, added: string): [Span[], Span[]] {
  const words = (text: string) => text.match(/[\p{Script=Han}]|[\p{L}\p{M}\p{N}_]+|\s+|./gsu) ?? [];
  const parts = diffArrays(words(removed), words(added), { maxEditLength: 120 }) ?? [];
  const spansOf = (text: string, other: "added" | "removed") => {
    const spans: Span[] = [];
    let end = 0;
    for (const part of parts.filter((part) => !part[other])) {
      const [start, last] = [end, spans.at(-1)];
      end += part.value.join("").length;
      if (!part.added && !part.removed) continue;
      if (last && text.slice(last[1], start) === " ") last[1] = end;
      else spans.push([start, end]);
    }
    return spans;
  };
  const size = (text: string) => text.replace(/\s/g, "").length;
  const shared = parts.flatMap((part) => (part.added || part.removed ? [] : part.value)).join("");
  if (size(shared) < MIN_SHARED * Math.min(size(removed), size(added))) return [[], []];
  return [spansOf(removed, "added"), spansOf(added, "removed")];
}

export function markSpans(tokens: Token[], spans: Span[]): Token[] {
  let end = 0;
  return tokens.flatMap(({ text, className = "" }) => {
    const start = end;
    end += text.length;
    const cuts = [start, ...spans.flat().filter((cut) => start < cut && cut < end), end];
    return cuts.slice(1).map((to, index) => {
      const from = cuts[index]!;
      const isMarked = spans.some((span) => span[0] <= from && from < span[1]);
      const classes = isMarked ? `${className} review-word` : className;
      return { text: text.slice(from - start, to - start), className: classes };
    });
  });
}

interface Palette {
  highlight: Highlighter;
  syntax: Map<Line, Token[]>;
  finished: Map<Line, Token[]>;
}

const palettes = new WeakMap<Line[], Palette>();

/** The line's tokens, if they have been worked out. */
export const knownColours = (lines: Line[], line: Line) => palettes.get(lines)?.finished.get(line);

function highlightBlock(lines: Line[], line: Line, { highlight, syntax }: Palette) {
  const isBoundary = (at: number) =>
    at % BLOCK_LINES === 0 || at === lines.length || !isNext(lines[at - 1]!, lines[at]!);
  let [start, end] = [line.index, line.index + 1];
  while (!isBoundary(start)) start--;
  while (!isBoundary(end)) end++;
  const side = line.kind === "removed" ? "old" : "new";
  const block = lines.slice(start, end).filter((it) => isOn(it, side));
  const code = block.map(({ text }) => (text.length > MAX_COLOURED_LENGTH ? "" : reveal(text)));
  highlight(code.join("\n")).forEach((tokens, at) => {
    if (side === "new" || block[at]!.kind === "removed") syntax.set(block[at]!, tokens);
  });
}

/** Returns nothing for a line that is too long. */
export function colour(lines: Line[], line: Line, highlight: Highlighter): Token[] | undefined {
  if (line.text.length > MAX_COLOURED_LENGTH) return undefined;
  let palette = palettes.get(lines);
  if (palette?.highlight !== highlight) {
    palettes.set(lines, (palette = { highlight, syntax: new Map(), finished: new Map() }));
  }
  if (palette.finished.has(line)) return palette.finished.get(line);
  if (!palette.syntax.has(line)) highlightBlock(lines, line, palette);
  let tokens = palette.syntax.get(line)!;
  if (line.partner && line.partner.text.length <= MAX_COLOURED_LENGTH) {
    const [own, other] = [reveal(line.text), reveal(line.partner.text)];
    const isAdded = line.kind === "added";
    tokens = markSpans(tokens, isAdded ? changedWords(other, own)[1] : changedWords(own, other)[0]);
  }
  palette.finished.set(line, tokens);
  return tokens;
}
