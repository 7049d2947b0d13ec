// Turns a program's output into what a terminal would have left on its screen.
/* eslint-disable no-control-regex */
import Anser from "anser";

const COLOUR = /\x1b\[[\d;:]{0,64}m/g;
/** Titles and links, cursor movement, and the control characters that print nothing. */
const UNPRINTED =
  /\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|\x1b\[[0-?]*[ -/]*[@-ln-~]|\x1b[()][0-B]|\x1b(?!\[)[0-~]?|[\0-\x07\x0b\x0c\x0e-\x1a\x1c-\x1f\x7f]/g;
const ERASED = "\x1b[K";

function applyBackspaces(text: string): string {
  const kept: string[] = [];
  for (const character of text) {
    if (character === "\b") kept.pop();
    else kept.push(character);
  }
  return kept.join("");
}

/** Each carriage return starts to write over the line. */
function overwrite(line: string): string {
  const drafts = line.split("\r");
  if (!line.includes("\x1b")) return drafts.reduce((old, next) => next + old.slice(next.length));
  // With escape codes, columns are unknown. The last draft stands, in the colours left to it.
  const last = drafts.findLastIndex((it) => it.replace(COLOUR, "") !== "");
  const colours = (parts: string[]) => (parts.join("").match(COLOUR) ?? []).slice(-8).join("");
  return colours(drafts.slice(0, last)) + (drafts[last] ?? "") + colours(drafts.slice(last + 1));
}

/** The lines of the output. They have no escape codes but colours. */
export function screenLines(output: string): string[] {
  const lines = output.replace(/\x1b\[[01]?G/g, `\r${ERASED}`).split("\n");
  if (lines.at(-1) === "") lines.pop();
  return lines.map((line) => {
    const shown = (line.includes("\r") ? overwrite(line) : line).replace(UNPRINTED, "");
    return shown.includes("\b") ? applyBackspaces(shown) : shown;
  });
}

const HUES = ["red", "yellow", "green", "cyan", "blue", "magenta"];

/** The nearest of the theme's colours. A program's own may be unreadable on this background. */
function hueOf(colour: string | null): string | undefined {
  if (!colour) return;
  const [red = 0, green = 0, blue = 0] = colour.split(",").map(Number);
  const brightest = Math.max(red, green, blue);
  if (brightest - Math.min(red, green, blue) < 40)
    return brightest > 40 && brightest < 180 ? "grey" : undefined;
  const angle = Math.atan2(Math.sqrt(3) * (green - blue), 2 * red - green - blue);
  return HUES[(Math.round((angle * 3) / Math.PI) + 6) % 6];
}

export interface Span {
  text: string;
  className: string;
}

/** Past this many changes of colour, the rest is plain. */
const MAX_SPANS = 4000;

export function colourSpans(text: string): Span[] {
  if (!text.includes("\x1b")) return [{ text, className: "" }];
  const spans = Anser.ansiToJson(text, { remove_empty: true }).map((part) => {
    const [hue, behind] = [hueOf(part.fg), hueOf(part.bg)];
    const styles = [...part.decorations, behind ? `${behind} ansi-filled` : hue].filter(Boolean);
    return { text: part.content, className: styles.map((it) => `ansi-${it}`).join(" ") };
  });
  const rest = spans.splice(MAX_SPANS).map((span) => span.text);
  return rest.length > 0 ? [...spans, { text: rest.join(""), className: "" }] : spans;
}
