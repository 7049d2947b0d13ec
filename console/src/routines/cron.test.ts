import { expect, test } from "vitest";
import { describeCron } from "./cron";

test.each([
  ["30 9 * * 1-5", "Weekdays at 09:30"],
  ["0 18 * * 3", "Wednesdays at 18:00"],
  ["5  0 * * *", "Every day at 00:05"],
  ["0 9 1 * 1", "0 9 1 * 1"],
  ["*/5 9 * * *", "*/5 9 * * *"],
])("%s", (expression, words) => expect(describeCron(expression)).toBe(words));
