// Goes from sign-in to a pull request, and visits every page.
import assert from "node:assert/strict";
import { berth, inspect, launch, newPage, signInAs } from "./browser.js";

const browser = await launch();
const page = await newPage(browser);
const tool = (tool, input) => JSON.stringify({ tool, input });
const state = (name) =>
  page.locator(".facts [role=status]").getByText(name, { exact: true }).waitFor();
const HOSTILE = "<img src=https://a.test/x onerror=alert(1)><script>alert(2)</script>";

async function send(text, reply) {
  await page.enter("Message", text);
  await page.keyboard.press("Control+Enter");
  await page
    .locator(".conversation > :not(.message), .prompt")
    .getByText(reply)
    .first()
    .waitFor({ state: "attached" });
}

await page.goto("/");
await page.see("company account");
await inspect(page, "sign-in");
await signInAs(page, "lead");
await page.see("Get started");
await inspect(page, "first-use");

await page.go("Add a model key");
await page.enter("API key", process.env.MODEL_KEY);
await page.press("Save key");
await page.see("use your own key");
await page.enter("Access token", process.env.GIT_TOKEN);
await page.press("Connect");
await page.see("Disconnect");
await inspect(page, "settings");

await page.go("Environments");
await page.enter("Name", "web");
await page.press("Create");
await page.enter("Allowed hosts", "https://wrong");
await page.press("Save");
await page.see("not a host rule");
assert.equal(await page.locator(".error-code").innerText(), "invalid_request");
await page.enter("Allowed hosts", "b.test");
await page.enter("Setup script", "no-such-installer");
await page.press("Add a variable");
await page.enter("Name of variable 1", "NODE_ENV");
await page.enter("Value of variable 1", "test");
await page.press("Save");
await page.see(/^Saved\./);
for (const [label, text] of Object.entries({
  Name: "payments",
  Hosts: "api.test",
  Secret: "secret-of-payments",
}))
  await page.enter(label, text);
await page.press("Add credential");
await page.getByRole("cell", { name: "api.test" }).waitFor();
for (const [label, text] of Object.entries({ Name: "payments", Hosts: "a.test", Secret: "other" }))
  await page.enter(label, text);
await page.press("Add credential");
await page.see("tick the box that replaces it");
await page.press("Make it my default");
await page.see("your default");
assert.ok(!(await page.content()).includes("secret-of-payments"));
await inspect(page, "environment");

// By keyboard alone.
await page.go("Sessions");
await page.getByLabel("Task", { exact: true }).focus();
await page.keyboard.type("Fix the flaky login test");
await page.keyboard.press("Tab");
await page.keyboard.type("acme/app");
await page.keyboard.press("Enter");
await page.see("at line 1: no-such-installer");
const url = page.url();
await page.go("Edit the environment");
await page.enter("Setup script", "echo Installing 214 packages");
await page.press("Save");
await page.see(/^Saved\./);
await page.goto(url);
await page.press("Retry");
await page.see("heard: Fix the flaky login test");
await page.getByText("Start log").click();
await page.see("Installing 214 packages");

await send(
  tool("Bash", {
    command:
      `sed -i 's/sleep(500)/page.waitForURL(home)/' login.$NODE_ENV.js; ` +
      `echo '${HOSTILE}'; curl -s https://a.test`,
  }),
  "a.test is not allowed",
);
await state("idle");
await send(
  `**Bold** ${HOSTILE} ![picture](https://a.test/leak) [link](javascript:alert(3))` +
    "\n\n- one\n- `two`",
  "[image: picture]",
);
assert.equal(await page.locator(".markdown strong").innerText(), "Bold");
assert.equal(await page.locator("main :is(img, script, b, a[href^=javascript])").count(), 0);
assert.equal(await page.locator(".tool").getAttribute("open"), null);

await send(tool("WebFetch", { url: "https://b.test", prompt: "read" }), "Allow WebFetch?");
await inspect(page, "permission");
await page.press("Deny");
await page.see("Denied.");
await state("idle");
const options = [
  { label: "Retry", description: "Try the request again" },
  { label: "Wait", description: "Wait for the page" },
];
await send(
  tool("AskUserQuestion", {
    questions: [{ question: "Which fix?", header: "Fix", multiSelect: false, options }],
  }),
  "Which fix?",
);
await inspect(page, "question");
berth("run", "--agent", "shell", "true");
await page.go("Sessions");
assert.match(await page.locator(".rows li").first().innerText(), /flaky[^]*needs input/);
await page.locator(".rows a").first().click();
await page.getByRole("button", { name: "Wait for the page" }).click();
await page.see("Answered: Wait");
await state("idle");

// Neither a dropped connection nor a reload loses or repeats anything.
await send(tool("Bash", { command: "sleep 3; echo wal$((1))rus" }), "sleep 3");
await page.enter("Message", "half a thought");
await page.route("**/events", (route) => route.abort());
await page.evaluate(() => stop());
await page.see("has dropped");
await page.waitForTimeout(4000);
await page.unroute("**/events");
await page.see("heard: wal1rus");
await state("idle");
const before = await page.locator(".conversation").innerText();
await page.reload();
await page.see("heard: wal1rus");
assert.equal(await page.locator(".conversation").innerText(), before);
assert.equal(before.split("heard: wal1rus").length, 2);
assert.equal(await page.getByLabel("Message").inputValue(), "half a thought");
await send(tool("Bash", { command: "sleep 777" }), "sleep 777");
await page.press("Interrupt");
await page.see("The turn was interrupted");
await inspect(page, "conversation");

await page.go("Network");
await page.press("Allow a.test");
await page.see("allowed now");
await inspect(page, "network");
await page.go("Conversation");
await send(
  tool("Bash", { command: "sleep 1; curl -s https://a.test" }),
  "heard: hello from a.test",
);
await state("idle");

await page.go("Changes");
await page.press("Comment on login.test.js, line 3");
await page.keyboard.type("Do the same in the sign-up test");
await inspect(page, "changes");
await page.press("Send 1 comment");
await page
  .locator(".message")
  .getByText(/login.test.js, line 3:\s+>\s+await page.waitForURL\(home\);\s+Do the same/)
  .waitFor();
await page.see("heard: Comments on your changes");
await page.go("Changes");
await page.press("Create pull request");
await page.see("https://github.com/acme/app/pull/1");
await page.go("Changes");
await page.getByRole("row", { name: "build success" }).waitFor();
await page.press("Turn on auto-fix");
await page.see("Auto-fix is on");
await page.press("Comment on login.test.js, line 4");
await page.keyboard.type("This line is not needed now");
await inspect(page, "pull-request");

await page.go("Conversation");
await send(
  tool("Bash", {
    command: `echo '${HOSTILE}' > '<b>a "é".txt'; echo '++ new' > query.sql; echo made`,
  }),
  "heard: made",
);
await state("idle");
await page.go("Changes");
await page.see(HOSTILE);
assert.deepEqual(await page.locator(".file summary").allInnerTexts(), [
  '<b>a "é".txt +1 −0',
  "login.test.js +1 −1",
  "query.sql +1 −1",
]);
assert.equal(await page.locator("main :is(img, script, b)").count(), 0);

await page.press("Share");
await page.see("shared with the team");
const reader = await newPage(browser);
await reader.goto(url);
await signInAs(reader, "dev");
await reader.see("Only lead@a.test can send");
assert.equal(await reader.getByRole("button", { name: "Archive" }).count(), 0);
await page.press("Make private");
await reader.locator(".error-code").getByText("not_found").first().waitFor();

await page.press("Fork");
await page.see("Forked from another session");
await page.press("Archive");
await page.see("This session is archived");

await page.go("Routines");
for (const [label, text] of Object.entries({
  Name: "Nightly triage",
  Prompt: "Label the new issues",
  Schedule: "30 9 * * 1-5",
}))
  await page.enter(label, text);
await page.press("Create");
await page.press("Run now");
await page.see("succeeded");
await page.enter("Cost limit per run (USD)", "2");
await page.press("Save");
await page.see(/^Saved\./);
assert.equal(await page.getByRole("listitem").filter({ hasText: "9:30" }).count(), 5);
await inspect(page, "routine");

await page.go("Team");
await page.enter("Denied hosts", "pastebin.example");
await page.press("Save");
await page.see(/^Saved\./);
await page
  .getByRole("row", { name: "dev@a.test member" })
  .getByRole("button", { name: "Disable" })
  .click();
await page.getByRole("row", { name: "dev@a.test disabled" }).waitFor();
await reader.go("Routines");
await reader.see("With a token");
for (const [section, text] of Object.entries({
  Team: "Latest changes",
  Routines: "Nightly triage",
  Environments: "default",
  Pools: "Nothing is queued",
  Usage: "The median is",
  Sessions: "Fix the flaky",
})) {
  await page.go(section);
  await page.see(text);
  await inspect(page, section.toLowerCase());
}
await page.enter("Search sessions", "NIGHTLY");
await page.getByText("Fix the flaky").waitFor({ state: "detached" });
await page.see("Nightly triage");
await browser.close();
