import { expect, test } from "vitest";
import { type Attention, countWaiting, newlyWaiting, placed, rowsOf, type Summary } from "./groups";

const session = (second: number, unseen = false) =>
  ({ session_id: `s${second}`, unseen, changed_at: new Date(second * 1000).toJSON() }) as Summary;

const overview = (groups: Partial<Record<Attention, Summary[]>>, unlisted = 0) => ({
  version: "",
  groups: Object.entries(groups).map(([attention, sessions]) => ({
    attention: attention as Attention,
    sessions,
    total: sessions.length + unlisted,
  })),
});

test("the open session keeps its row when its result is seen", () => {
  const opened = placed(overview({ finished: [session(2, true)] }))[0];
  const seen = overview({ finished: [session(3, true), session(1, true)], none: [session(2)] });
  const keys = (opened?: ReturnType<typeof placed>[number]) =>
    rowsOf(seen, { shown: {}, opened }).map((row) => row.key);
  expect(keys(opened)).toEqual(["finished", "s3", "s2", "s1"]);
  expect(keys()).toEqual(["finished", "s3", "s1", "none", "s2"]);
});

test("a long group is cut short, and counts what the server left out", () => {
  const many = Array.from({ length: 10 }, (_, index) => session(index));
  const rows = rowsOf(overview({ working: many }, 990), { shown: {} });
  expect([rows[0], rows[7]]).toMatchObject([{ total: 1000 }, { hidden: 994 }]);
});

test("a failure that was seen no longer counts", () => {
  const groups = { needs_input: [session(1)], failed: [session(2, true), session(3)] };
  expect(countWaiting(overview({ ...groups, working: [session(4, true)] }))).toBe(2);
});

test("only a new need is news", () => {
  const before = overview({ needs_input: [session(5)], working: [session(6)] });
  const run = { ...session(8, true), routine_id: "trig_1" };
  const finished = [run, session(7, true), session(6, true), session(1, true)];
  const after = overview({ needs_input: [session(5)], finished });
  expect(newlyWaiting(before, after).map((one) => one.session.session_id)).toEqual(["s7", "s6"]);
});
