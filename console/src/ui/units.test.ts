import { expect, test } from "vitest";
import { formatDuration, formatSize, parseDollars, parseDuration, parseSize } from "./units";

test("a size is shown as it was written", () => {
  for (const text of ["1500 MB", "16 GiB", "1.5 GiB", "512 MiB", "2 GB", "1 TiB", "16777217 B"]) {
    expect(formatSize(parseSize(text))).toBe(text);
  }
  expect(["2G", " 2 gi ", "1.1GB"].map(parseSize)).toEqual([2e9, 2 ** 31, 1.1e9]);
});

test("showing a size or a duration loses nothing", () => {
  for (let value = 1; value < 2 ** 50; value = value * 3 + 1) {
    for (const exact of [value, Math.ceil(value / 1024) * 1024, Math.ceil(value / 1e6) * 1e6]) {
      expect(parseSize(formatSize(exact))).toBe(exact);
      expect(parseDuration(formatDuration(exact))).toBe(exact);
    }
  }
});

test("durations and dollars are read as people write them", () => {
  const durations = ["90s", "1m30s", "1 MIN, 30 sec", "1.5m", "1.1h"];
  expect(durations.map(parseDuration)).toEqual([90, 90, 90, 90, 3960]);
  expect(["$2.50", "1,000", ".5"].map(parseDollars)).toEqual([2.5, 1000, 0.5]);
});

test("what could be misread is refused", () => {
  for (const text of ["", "4", "-1 GB", "1,5 GB", "4 GBs"]) expect(() => parseSize(text)).toThrow();
  for (const text of ["", "30", "-1m", "1h 30", "5ms"]) expect(() => parseDuration(text)).toThrow();
  for (const text of ["", "2,50", "1,0000", "-1"]) expect(() => parseDollars(text)).toThrow();
});
