import { expect, test } from "vitest";
import { ancestry, decode, imageType, join, parentOf, readable } from "./content";

test("text is read however it was saved, and binary data is not", () => {
  const text = "café\r\nau lait\r\n";
  const saved = [
    Buffer.from(text),
    Buffer.from(`\ufeff${text}`),
    Buffer.from(`\ufeff${text}`, "utf16le"),
    Buffer.from(text, "latin1"),
  ];
  for (const bytes of saved) expect(decode(bytes)).toBe("café\nau lait");
  expect(decode(Buffer.from("éé").subarray(0, 3))).toBe("é");
  expect(decode(Buffer.from("\x7fELF\0"))).toBeUndefined();
});

test("paths work at the root, and with names that are not text", () => {
  expect([join("/", "a"), join("/a", "b"), parentOf("/a")]).toEqual(["/a", "/a/b", "/"]);
  expect(ancestry("/a/b")).toEqual(["/", "/a", "/a/b"]);
  expect(readable("caf\0e9\n")).toBe("caf\ufffd\ufffd");
  expect([imageType("/a.JPG"), imageType("/a.png/b")]).toEqual(["image/jpeg", undefined]);
});
