import { expect, test } from "vitest";
import { parseGitHost, parseRepository } from "./repository";

test.each([
  ["acme/app", "https://github.com/acme/app"],
  [" acme/app.js/ ", "https://github.com/acme/app.js"],
  ["github.com/acme/app", "https://github.com/acme/app"],
  ["HTTPS://www.GitHub.com/acme/app/pull/3?w=1#top", "https://github.com/acme/app"],
  ["git@github.com:acme/app.git", "https://github.com/acme/app.git"],
  ["ssh://git@github.com:22/acme/app.git", "https://github.com/acme/app.git"],
  ["git.test:3000/group/team/app.git", "https://git.test:3000/group/team/app.git"],
  ["http://git.test:3000/app", "http://git.test:3000/app"],
  ["https://git.test/group/team/app/-/merge_requests/3", "https://git.test/group/team/app"],
  ["https://git.test/acme/app/pulls/3/files", "https://git.test/acme/app"],
  ["git.test/app", "https://git.test/app"],
  ["git.test:42/app", "https://git.test/42/app"],
  ["git@git.test:42/team/app", "https://git.test/42/team/app"],
])("%s is a repository", (text, url) => expect(parseRepository(text)).toBe(url));

test.each(["", "app", "acme/", "/srv/app", "../a/b", "a b/c", "https://github.com/a", "ftp://a/b"])(
  "%j is not a repository",
  (text) => expect(() => parseRepository(text)).toThrow(/owner\/name/),
);

test("a token is refused, and not repeated", () => {
  expect(() => parseRepository("https://me:hunter2@git.test/a/b")).toThrow(/^(?!.*hunter2)Leave/);
});

test.each([
  ["github.com", "github.com"],
  ["https://GitHub.com/", "github.com"],
  ["git.test:3000", "git.test:3000"],
  ["git@git.test:acme/app.git", "git.test"],
])("%s names a git host", (text, host) => expect(parseGitHost(text)).toBe(host));
