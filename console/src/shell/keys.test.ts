import { expect, test } from "vitest";
import { caps, match, nameOf } from "./keys";

const NONE = { code: "", ctrlKey: false, metaKey: false, altKey: false, shiftKey: false };

test.each([
  [{ key: "j" }, "j"],
  [{ key: "J" }, "j"],
  [{ key: "V", shiftKey: true }, "shift+v"],
  [{ key: "?", shiftKey: true }, "?"],
  [{ key: "[", ctrlKey: true, altKey: true }, "["],
  [{ key: "k", ctrlKey: true }, "mod+k"],
  [{ key: "c", metaKey: true }, "meta+c"],
  [{ key: "о", code: "KeyJ" }, "j"],
])("%j is %s", (press, name) => expect(nameOf({ ...NONE, ...press }, false)).toBe(name));

test("a sequence is not mistaken for its last key", () => {
  const commands = [{ keys: "s" }, { keys: "g>s, x" }, {}];
  expect(match(commands, "g")).toEqual({ command: undefined, isPrefix: true });
  expect(match(commands, "g>s").command).toBe(commands[1]);
  expect(match(commands, "x").command).toBe(commands[1]);
});

test("keys are shown as their caps", () => {
  expect(caps("mod+k", true)).toEqual([["⌘", "K"]]);
  expect(caps("g>e")).toEqual([["G"], ["E"]]);
});
