import { expect, test } from "vitest";
import type { Schemas } from "../api/types";
import { dailySeries, groupRows, labelledBars, median } from "./figures";

test("a day with no usage is a zero", () => {
  const days = [{ day: "1970-01-04T00:00:00Z", cost_usd: 2, sandbox_seconds: 9 }];
  expect(dailySeries(days, "cost_usd", 1, 4)).toEqual([0, 0, 2, 0]);
});

test("environments with one name are not added together", () => {
  const row = (user: string, environment_id: string, cost_usd: number): Schemas["UsageRow"] => ({
    ...{ user, user_id: user, environment_id, environment: "Default", sessions: 1, cost_usd },
    ...{ input_tokens: 1, output_tokens: 2, cache_read_tokens: 3, cache_write_tokens: 4 },
    sandbox_seconds: 0,
  });
  const rows = [row("a", "one", 1), row("b", "two", 5), row("b", "one", 2)];
  expect(groupRows(rows, "environment")).toMatchObject([
    { cost: 5, users: ["b"] },
    { cost: 3, users: ["a", "b"], sessions: 2, tokens: 20 },
  ]);
  expect(groupRows(rows, "routine")).toMatchObject([{ name: "Not from a routine", cost: 8 }]);
});

test("the axis ends at today, and goes back by weeks where days do not fit", () => {
  expect(labelledBars(7, 10)).toEqual([0, 1, 2, 3, 4, 5, 6]);
  expect(labelledBars(30, 10)).toEqual([1, 8, 15, 22, 29]);
  expect(labelledBars(1, 0)).toEqual([0]);
});

test("the median of an even count lies between two", () => {
  expect(median([10, 1, 2, 3])).toBe(2.5);
});
