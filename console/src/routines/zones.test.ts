import { expect, test } from "vitest";
import { toClock, toInstant } from "./zones";

test.each([
  ["2030-01-31T09:00", "Asia/Kathmandu", "2030-01-31T03:15"],
  ["2030-07-01T09:00", "America/St_Johns", "2030-07-01T11:30"],
  ["2030-03-31T09:00", "Europe/Paris", "2030-03-31T07:00"],
  ["2030-10-27T02:30", "Europe/Paris", "2030-10-27T00:30"],
  ["2030-01-31T09:00", "UTC", "2030-01-31T09:00"],
])("%s in %s", (clock, zone, utc) => {
  expect(toInstant(clock, zone)).toBe(`${utc}:00.000Z`);
  expect(toClock(`${utc}:00Z`, zone)).toBe(clock);
});

test("an hour that daylight saving skips moves forward", () => {
  expect(toInstant("2030-03-31T02:30", "Europe/Paris")).toBe("2030-03-31T01:30:00.000Z");
});
