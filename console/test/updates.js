// Tests that a stale page or an old draft never undoes another change.
import assert from "node:assert/strict";
import { berth, inspect, launch, signedInPage } from "./browser.js";

const browser = await launch();
const page = await signedInPage(browser);
const run = (line) => berth(...line.split(" "));
const field = (label) => page.getByLabel(label, { exact: true });

// Text matches in any case and as a part, so a plain "Saved." would match the host saved.test.
async function save(outcome = /^\s*Saved\./) {
  await page.press("Save");
  await page.see(outcome);
}

const web = run("env create web --agent shell --allow saved.test --env A=1 --env OLD=1").id;
await page.goto(`/environments/${web}#variables`);
await page.edit("Variables", "A=1");
await page.go("Network");
await page.enter("Allowed hosts", "mine.test");
run("env update web --cpus 1 --env B=2 --add-allow theirs.test");
await save();
const { cpus, variables, allow } = run("env show web");
assert.deepEqual([cpus, variables, allow], [1, { A: "1", B: "2" }, ["mine.test", "theirs.test"]]);

// The draft outlives the page, and still knows the values that it began from.
await page.go("General");
await page.enter("CPUs", "3");
await page.go("Setup");
await page.edit("Start script", "true");
await page.go("Variables");
await page.edit("Variables", "A=typed\nB=2");
run("env update web --cpus 2 --env C=3");
await page.reload();
await save("CPUs is now: 2");
await inspect(page, "conflict");
await page.press("Load the current settings");
await page.confirm("Load");
await page.getByText("changed elsewhere").waitFor({ state: "detached" });
await save();
const after = run("env show web");
assert.deepEqual(
  [after.cpus, after.start_script, after.variables],
  [2, "true", { A: "typed", B: "2", C: "3" }],
);
await page.go("General");
await page.enter("CPUs", "3");
run("env update web --cpus 1");
await save("CPUs is now: 1");
await page.press("Save mine anyway");
await page.see(/^\s*Saved\./);
assert.equal(run("env show web").cpus, 3);

await page.goto("/routines/new");
await page.enter("Name", "nightly");
await page.enter("Prompt", "true");
await field("Environment").selectOption("web");
assert.equal(await field("Cost limit per run (USD)").inputValue(), "25");
assert.equal(await field("Cost limit per day (USD)").inputValue(), "100");
await page.press("Create");
await page.see("No runs yet");
const routine = page.url();
await page.goto(`/environments/${web}`);
await page.choose("Actions for the environment", "Archive");
await page.see("until they are moved: nightly");
await page.confirm("Archive");
await page.see("This environment is archived");
await page.goto(routine);
await page.see("Its environment web is archived");
await page.go("Open its settings");
await page.enter("Cost limit per day (USD)", "");
run("routine update nightly --max-budget-usd 3");
await save();
const { environment_id, budget, limits } = run("routine show nightly");
assert.deepEqual([environment_id, budget.max_cost_usd, limits.max_daily_cost_usd], [web, 3, null]);
await page.goto("/environments#archived");
await page.go("web");
await page.press("Unarchive");
await page.see("Make it my default");
assert.equal(run("env show web").archived, false);
assert.deepEqual(page.faults, []);

// A tab saves only its own edits, and leaves another tab's alone.
await page.goto(`/environments/${web}#general`);
await page.reload();
await field("CPUs").waitFor();
const other = await page.context().newPage();
other.setDefaultTimeout(90_000);
await other.goto(`/environments/${web}#network`);
const otherHosts = other.getByLabel("Allowed hosts", { exact: true });
await otherHosts.fill("half-typed.test");
await page.bringToFront();
await page.enter("CPUs", "1.5");
await save();
assert.equal(run("env show web").cpus, 1.5);
assert.ok(!run("env show web").allow.includes("half-typed.test"));
await other.reload();
assert.equal(await otherHosts.inputValue(), "half-typed.test");
await other.close();

// A message whose answer was lost runs once, even if it is sent again after a reload.
const lost = berth("run", "--agent", "shell", "--detach", "true").session_id;
await page.goto(`/sessions/${lost}`);
await page.route("**/messages", async (route) => {
  if (route.request().method() !== "POST") return route.fallback();
  await route.fetch();
  await route.abort();
});
await page.enter("Message", "echo once");
await page.press("Send");
await page.see("Cannot reach the server");
await page.unroute("**/messages");
await page.reload();
await page.press("Send");
await page.getByRole("button", { name: "Send", disabled: true }).waitFor();
assert.equal(berth("session", "show", lost).turns, 2);

await browser.close();
