import { expect, test } from "vitest";
import { type Draft, EMPTY_DRAFT, requestOf } from "./request";

const request = (edits: Partial<Draft>, agent: "claude" | "shell" = "claude") =>
  requestOf({ ...EMPTY_DRAFT, prompt: "Fix it", "repositories[0]": "acme/app", ...edits }, agent);

test("what is typed becomes the request's values", () => {
  const edits: Partial<Draft> = {
    repositories: "git@git.test:acme/lib.git\r\n",
    start_kind: "from_pr",
    start: "https://github.com/acme/app/pull/12/files",
    stdin: "é\n",
    auto_fix: true,
    "auto_fix.max_cost_usd": "",
    "budget.max_time_secs": "1h 30m",
  };
  expect(request(edits)).toMatchObject({
    repositories: ["https://github.com/acme/app", "https://git.test/acme/lib.git"],
    from_pr: 12,
    stdin: "w6kK",
    auto_fix: { max_attempts: 5, max_cost_usd: null },
    budget: { max_time_secs: 5400 },
  });
});

test("a hidden field is not sent", () => {
  const sent = request({ model: "opus", auto_fix: true, "pull_request.title": "Old" }, "shell");
  expect([sent.model, sent.auto_fix, sent.pull_request]).toEqual([undefined, undefined, undefined]);
});

test.each<[Partial<Draft>, string]>([
  [{ prompt: " \n" }, "prompt"],
  [{ "repositories[0]": "app" }, "repositories[0]"],
  [{ "repositories[0]": "", pr: true }, "repositories[0]"],
  [{ start_kind: "branch" }, "start"],
  [{ "budget.max_cost_usd": "lots" }, "budget.max_cost_usd"],
])("%j is refused at its field", (edits, field) =>
  expect(() => request(edits)).toThrow(expect.objectContaining({ field })),
);
