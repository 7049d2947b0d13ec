import { expect, test } from "vitest";
import { covers, type Decision, summarize } from "./hosts";

const decision = (host: string, port: number, rule: string): Decision => ({
  time: "",
  host,
  port,
  rule,
  decision: rule.startsWith("allow") ? "allowed" : "denied",
});

test("refused hosts come first, and only a missing rule can be mended with one", () => {
  const hosts = summarize([
    decision("a.test", 443, "allow a.test"),
    decision("b.test", 80, "default deny"),
    decision("git.test", 443, "git push"),
    decision("b.test", 443, "allow b.test"),
    decision("b.test", 22, "default deny"),
  ]);
  expect(hosts.map((one) => [one.name, one.allowed, one.refused, one.isUnlisted])).toEqual([
    ["b.test", 1, 1, true],
    ["git.test", 0, 1, false],
    ["b.test:22", 0, 1, true],
    ["a.test", 1, 0, false],
  ]);
});

test("a wildcard covers subdomains on the same port", () => {
  const names = ["x.a.test", "a.test", "xa.test", "x.a.test:22"];
  expect(names.filter((name) => covers("*.a.test", name))).toEqual(["x.a.test"]);
});
