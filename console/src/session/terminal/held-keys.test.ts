import { expect, test } from "vitest";
import { HeldKeys } from "./held-keys";

const [start, rest] = [Uint8Array.of(1), Uint8Array.of(2)];

test("keys that are pressed while a session wakes all arrive", () => {
  const keys = new HeldKeys();
  expect(keys.press(start, 0)).toEqual([]);
  expect(keys.connect(60_000)).toEqual([start]);
  expect(keys.press(rest, 60_100)).toEqual([rest]);
});

test("after a long break, the rest of a discarded command is discarded too", () => {
  const keys = new HeldKeys();
  keys.connect(0);
  keys.disconnect(1000);
  keys.press(start, 8900);
  expect(keys.connect(9000)).toEqual([]);
  expect(keys.press(rest, 9100)).toEqual([]);
  expect(keys.press(start, 11_000)).toEqual([start]);
});
