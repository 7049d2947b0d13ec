// Tests that a stale page never undoes another change, and never sends a secret to the wrong host.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { berth, inspect, launch, newPage } from "./browser.js";

const browser = await launch();
const page = await newPage(browser);
const run = (line) => berth(...line.split(" "));
const value = (label) => page.getByLabel(label, { exact: true }).inputValue();
const asked = [];
page.on("dialog", (dialog) => asked.push(dialog.message()));

// Text matches in any case and as a part, so a plain "Saved." would match the host saved.test.
async function save(outcome = /^Saved\./) {
  await page.press("Save");
  await page.see(outcome);
}

await page.context().grantPermissions(["clipboard-write"]);
await page.goto("/");
await page.enter("Token", process.env.BERTH_TOKEN);
await page.press("Sign in");
await page.see("Get started");

const web = run("env create web --agent shell --allow saved.test --env A=1 --env OLD=1").id;
run("env update web --network none");
await page.goto(`/environments/${web}`);
await page.press("Remove OLD");
run("env update web --cpus 1 --env B=2");
await save();
const { cpus, variables } = run("env show web");
assert.deepEqual([cpus, variables], [1, { A: "1", B: "2" }]);
await page.enter("CPUs", "3");
run("env update web --cpus 2");
await page.enter("Start script", "true");
await page.enter("Value of variable 1", "typed");
await save("CPUs is now: 2");
await inspect(page, "conflict");
await page.press("Load the current settings");
await page.getByText("changed elsewhere").waitFor({ state: "detached" });
assert.deepEqual([await value("CPUs"), await value("Start script")], ["2", "true"]);
await save();
const after = run("env show web");
assert.deepEqual(
  [after.cpus, after.start_script.trim(), after.variables],
  [2, "true", { A: "typed", B: "2" }],
);
await page.enter("Name of variable 2", "A");
await save("A is given twice");

// Delay both requests until both buttons have been clicked.
const session = berth(
  "run",
  "-e",
  "web",
  "curl -s https://a.test; curl -s https://b.test; true",
).session_id;
await page.goto(`/sessions/${session}/network`);
const gate = {};
const opened = new Promise((resolve) => (gate.open = resolve));
await page.route(`**/environments/${web}`, async (route) => {
  if (route.request().method() === "PATCH") await opened;
  await route.continue();
});
await page.press("Allow a.test");
await page.press("Allow b.test");
gate.open();
await page.getByText("allowed now").nth(1).waitFor();
assert.deepEqual(run("env show web").allow, ["a.test", "b.test", "saved.test"]);
assert.match(asked.pop(), /also allows: saved.test/);

await page.go("Routines");
await page.enter("Name", "nightly");
await page.enter("Prompt", "true");
await page.getByLabel("Environment", { exact: true }).selectOption("web");
assert.deepEqual(
  [await value("Cost limit per run (USD)"), await value("Cost limit per day (USD)")],
  ["25", "100"],
);
await page.press("Create");
await page.see("Next runs");
const routine = page.url();
await page.goto(`/environments/${web}`);
await page.press("Archive");
await page.see("New environment");
assert.match(asked.pop(), /until they are moved: nightly/);
await page.goto(routine);
await page.see("Its environment web is archived");
await page.enter("Cost limit per day (USD)", "");
run("routine update nightly --max-budget-usd 3");
await save();
const { environment_id, budget, limits } = run("routine show nightly");
assert.deepEqual([environment_id, budget.max_cost_usd, limits.max_daily_cost_usd], [web, 3, null]);
await inspect(page, "routine-archived");
await page.go("Environments");
await page.go("web");
await page.press("Unarchive");
await page.see("Make it my default");
assert.equal(run("env show web").archived, false);

await page.go("Team");
await page.enter("Maximum CPUs", "2");
run("team set --deny paste.test");
await save();
assert.deepEqual([run("team show").ceilings.cpus, await value("Denied hosts")], [2, "paste.test"]);
await page.enter("Denied hosts", "mine.test");
run("team set --deny paste.test --deny theirs.test");
await save();
assert.deepEqual(run("team show").ceilings.denied_hosts.sort(), ["mine.test", "theirs.test"]);
for (const email of ["a@a.test", "b@a.test"]) {
  await page.enter("Email", email);
  await page.press("Add user");
  await page.press(`Copy the token of ${email}`);
  await page.getByRole("button", { name: `Copied the token of ${email}` }).waitFor();
}
await page.getByRole("button", { name: "Copy the token of a@a.test" }).waitFor();
const first = await page.locator(".copy code").first().innerText();
await page.press("New token for b@a.test");
await page.getByText(first).waitFor({ state: "detached" });
await page.getByRole("button", { name: "Copy the token of b@a.test" }).waitFor();
await inspect(page, "new-users");

writeFileSync("key", "first-key");
run("model connect --base-url https://llm.test --secret-file key");
await page.go("Settings");
await page.enter("API key", "second-key");
await Promise.all([page.waitForResponse("**/v1/connections"), page.press("Save key")]);
assert.equal(run("model connect --secret-file key").url, "https://llm.test");
run("model connect --base-url https://other.test --secret-file key");
await page.enter("API key", "third-key");
await page.press("Save key");
await page.see("Paste the key again");
await page.see("https://other.test");
assert.equal(await value("API key"), "");
await page.enter("Your name", "Ada");
await page.press("Save author");
await page.see("New sessions use this author");
assert.deepEqual(run("git identity"), { name: "Ada", email: "owner@localhost" });
await inspect(page, "model-key");
await browser.close();
