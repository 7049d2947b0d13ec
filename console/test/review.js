// Reviews a session's changes over several turns, and opens its pull request.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { berth, inspect, launch, signedInPage } from "./browser.js";

const bash = (command) => JSON.stringify({ tool: "Bash", input: { command } });
const eventsOf = (id, type) => berth("session", "events", id).filter((it) => it.type === type);

execFileSync("./berth", ["model", "connect"], { input: process.env.MODEL_KEY });
const work = `sed -i 's/sleep(500)/page.waitForURL(home)/' login.js; sed -i s/40/80/ logo.svg
  printf 'first note\\nsecond note\\nthird note' > 'nötes <b>.txt'; echo TOKEN=1 > deploy.env`;
const flags = ["--repo", "https://github.com/acme/app"];
const id = berth("run", ...flags, bash(work)).session_id;

const browser = await launch();
const page = await signedInPage(browser);
const pane = page.getByRole("region", { name: "Changes", exact: true });
const text = (words) => pane.getByText(words, { exact: true });
const number = (place) => pane.getByRole("button", { name: `Comment on ${place}`, exact: true });
const box = (place) => pane.getByRole("textbox", { name: `Your comment on ${place}`, exact: true });
const hasFocus = (locator) => locator.and(page.locator(":focus")).waitFor();

// The diff: headers, words, an image, what is left out, and more context.
await page.goto(`/sessions/${id}/changes`);
await text("@@ -0,0 +1,3 @@").waitFor();
await text("No newline at end of file").first().waitFor();
await pane.getByText(/look like credentials: deploy\.env/).waitFor();
await pane.locator(".review-word", { hasText: "waitForURL" }).waitFor();
await pane.getByText(/^After 80 × 20/).waitFor();
const image = await pane.getByRole("img", { name: "After: logo.svg" }).getAttribute("src");
const elsewhere = await page.context().newPage();
await assert.rejects(elsewhere.goto(image), "a session's SVG cannot be opened as a page");
await elsewhere.close();
await page.press("Show the previous 20 lines");
await number("login.js, line 39").waitFor();

// Comments by a drag and by the keyboard. Typing stays in its own box.
await number("login.js, line 60").dragTo(number("login.js, line 62"));
await hasFocus(box("login.js, lines 60–62"));
await page.keyboard.type("Wait here too");
await page.keyboard.press("Escape");
await page.keyboard.press("t");
await page.keyboard.type("NÖTES");
await page.keyboard.press("Enter");
for (const key of ["ArrowDown", "Shift+ArrowDown", "Enter"]) await page.keyboard.press(key);
await hasFocus(box("nötes <b>.txt, lines 1–2"));
await page.keyboard.type("Drop these");
await page.press("Clear the filter");
await pane.getByLabel("Viewed logo.svg").check();
await pane.getByRole("img", { name: "After: logo.svg" }).waitFor({ state: "detached" });
await inspect(page, "review");

// Drafts survive a reload, and follow their code into a renamed file while they are being written.
await page.reload();
await box("login.js, lines 60–62").focus();
const edits = `git mv login.js auth.js; sed -i '1i // one\\n// two' auth.js
  sed -i 2d n*.txt; sed -i s/80/90/ logo.svg`;
berth("send", id, bash(edits));
await hasFocus(box("auth.js, lines 62–64"));
assert.equal(await box("auth.js, lines 62–64").inputValue(), "Wait here too");
await page.press("Split view");
await page.press("Next comment");
await text("This code has changed or is gone").waitFor();
await text("+second note").waitFor();
await pane.getByLabel("Viewed logo.svg").and(page.locator(":not(:checked)")).waitFor();
await inspect(page, "review-split");

// A failure loses nothing, and a double click sends once.
await page.route("**/messages", (route) => route.abort(), { times: 1 });
await page.press("Send 2 comments");
await page.confirm("Send all comments");
await pane.getByRole("alert").waitFor();
await pane.getByRole("button", { name: "Send 2 comments" }).dblclick();
await page.confirm("Send all comments");
await pane.locator(".review-send").waitFor({ state: "detached" });
const [sent, ...more] = eventsOf(id, "message").slice(2);
assert.deepEqual(more, []);
assert.match(
  sent.text,
  /`auth.js`, lines 62–64:\n```diff\n {3}step\(59\);[^`]+home\);\n```\nWait here too/,
);
assert.match(
  sent.text,
  /since been changed or removed:\n```diff\n\+first note\n\+second note\n```\nDrop/,
);

// The pull request, its checks and auto-fix.
await page.press("Create pull request");
await page.enter("Title", "Wait for the page");
await page.getByLabel("Open it as a draft").check();
await page.press("Create draft");
await page.press("Pull request #1, 1 check passed");
assert.equal(await page.getByRole("link", { name: "build" }).count(), 0, "its URL is a script");
await page.enter("Attempt limit", "3");
await page.press("Turn on auto-fix");
await page.getByText(/^It has made 0 of 3 attempts/).waitFor();
await inspect(page, "pull-request");
await page.press("Turn off auto-fix");
await page.getByRole("heading", { name: "Auto-fix is off" }).waitFor();

// An archived session is read with no sandbox.
berth("session", "suspend", id);
berth("session", "archive", id);
await page.reload();
await page.press("Show all of auth.js");
await pane.locator(".review-code", { hasText: "step(10);" }).first().waitFor();
assert.equal(eventsOf(id, "claimed").length, 1);
assert.deepEqual(page.faults, []);
await browser.close();
