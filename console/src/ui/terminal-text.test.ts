import { expect, test } from "vitest";
import { colourSpans, screenLines } from "./terminal-text";

test.each([
  ["a\r\nb\r\n", ["a", "b"]],
  ["10%\r55%\r100%\ndone", ["100%", "done"]],
  ["abcdef\rXY", ["XYcdef"]],
  ["a long label\r\x1b[Kok\n", ["ok"]],
  ["spinning\x1b[2K\x1b[1Gready", ["ready"]],
  ["\x1b[32mone\rtwo\x1b[0m\r\n", ["\x1b[32mtwo\x1b[0m"]],
  ["ab\bc\x07", ["ac"]],
  ["\x1b]8;;https://a.test\x1b\\link\x1b]8;;\x1b\\\x1b[?25h\x1b(B", ["link"]],
])("%j is shown as %j", (output, lines) => expect(screenLines(output)).toEqual(lines));

test("any colour becomes one of the theme's", () => {
  const text = "\x1b[1;31ma\x1b[0mb\x1b[38;5;34mc\x1b[38;2;20;40;250md\x1b[0;30;43me";
  expect(colourSpans(text).map((span) => span.className)).toEqual([
    "ansi-bold ansi-red",
    "",
    "ansi-green",
    "ansi-blue",
    "ansi-yellow ansi-filled",
  ]);
});

test("endless changes of colour make a bounded number of spans, and lose no text", () => {
  const spans = colourSpans("\x1b[31ma\x1b[32mb".repeat(5000));
  expect(spans.length).toBeLessThan(5000);
  expect(spans.map((span) => span.text).join("")).toBe("ab".repeat(5000));
});
