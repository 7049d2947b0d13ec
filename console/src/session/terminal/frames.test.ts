import { expect, test } from "vitest";
import { consumedFrame, FrameReader, inputFrames, resizeFrame } from "./frames";

test("frames are found wherever the stream is split", () => {
  const joined = [8, 0, 0, 0, 9, 0, 0, 0, 2, 255, 255, 255, 255, 1];
  const position = [10, 0, 0, 0, 8, 0, 0, 0, 1, 0, 0, 0, 0];
  const wire = Uint8Array.from([...joined, ...position, 1, 0, 0, 0, 2, 0, 255, 6, 0, 0, 0, 1, 130]);
  for (let at = 0; at < wire.length; at++) {
    const reader = new FrameReader();
    expect([...reader.push(wire.slice(0, at)), ...reader.push(wire.slice(at))]).toEqual([
      { kind: "joined", number: 2, key: 2 ** 32 - 1 },
      { kind: "position", position: 2 ** 32 },
      { kind: "output", bytes: Uint8Array.of(0, 255) },
      { kind: "exit", status: 130 },
    ]);
  }
});

test("a frame that is huge, short or unknown is refused", () => {
  for (const wire of [
    [1, 0, 1, 0, 1],
    [6, 0, 0, 0, 0],
    [99, 0, 0, 0, 0],
  ]) {
    expect(() => new FrameReader().push(Uint8Array.from(wire))).toThrow(RangeError);
  }
});

test("what is sent has the guest's format, and a long paste is split", () => {
  expect([...resizeFrame(300, 2)]).toEqual([4, 0, 0, 0, 4, 1, 44, 0, 2]);
  expect([...consumedFrame(258)]).toEqual([7, 0, 0, 0, 8, 0, 0, 0, 0, 0, 0, 1, 2]);
  expect(inputFrames(new Uint8Array(65537)).map((frame) => frame.length)).toEqual([65541, 6]);
});
