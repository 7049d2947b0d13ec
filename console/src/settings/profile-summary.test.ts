import { expect, test } from "vitest";
import { summarize } from "./profile-summary";

test("a skill or a plugin counts once, however many files it has", () => {
  const files = [
    ["instructions", "CLAUDE.md"],
    ["skill", "skills/a/SKILL.md"],
    ["skill", "skills/a/run.sh"],
    ["skill", "skills/b/SKILL.md"],
    ["plugin", "plugins/p/skills/c/SKILL.md"],
    ["plugin", "plugins/p/README.md"],
  ] as const;
  const entries = files.map(([kind, path]) => ({ kind, path, bytes: 1 }));
  expect(summarize(entries)).toBe("Instructions, 2 skills, 1 plugin");
});
