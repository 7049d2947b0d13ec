// Sets up an environment and a routine in the console, and checks what the server then has.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { berth, inspect, launch, newPage, SERVER, signedInPage } from "./browser.js";

const browser = await launch();
const page = await signedInPage(browser);
const run = (line) => berth(...line.split(" "));
const field = (label) => page.getByLabel(label, { exact: true });
const save = () => page.press("Save").then(() => page.see(/^\s*Saved\./));
const refused = (label) => field(label).and(page.locator("[aria-invalid=true]")).waitFor();

await page.goto("/environments");
await page.press("New environment");
await page.enter("Name", "web");
await page.press("Create");
await field("Setup script").click();
await page.keyboard.type("echo ready # c");
await page.keyboard.press("Tab");
assert.equal(await page.locator(".cm-content:focus").count(), 0, "Tab leaves the editor");
await page.go("General");
await page.enter("Memory", "1500MB");
await field("Agent").selectOption("shell");
await page.go("Network");
await page.enter("Allowed hosts", "a.test\nhttps://wrong");
await page.go("Setup");
await field("Dev container").check();
await page.enter("Path of devcontainer.json", "./api/");
await inspect(page, "environment-setup");
// The error brings its tab into view.
await page.press("Save");
await refused("Allowed hosts");
await page.see(/^"https:\/\/wrong" is not a host rule/);
await page.enter("Allowed hosts", "a.test");

await page.go("Variables");
await page.edit("Variables", "A=1\nA=2");
await page.press("Save");
await page.see(/^Line 2: the variable A is given twice/);
await inspect(page, "environment-variables");
const file = `\ufeff# x\r\nexport A = b c # note\r\nJSON='{"a": "#1"}'\r\nTWO="1\r\n2"\r\nP=/x\r\nP=/y:$P`;
writeFileSync("web.env", file);
const [chooser] = await Promise.all([
  page.waitForEvent("filechooser"),
  page.press("Choose a file for the variables"),
]);
await chooser.setFiles("web.env");
await page.see("export A");
await save();
const web = run("env show web");
assert.deepEqual(web.variables, run("env create twin --env-file web.env").variables);
assert.deepEqual([web.setup_script, web.memory_bytes], ["echo ready # c", 1.5e9]);
assert.equal(web.devcontainer, "api");
// What is shown reads back as the same values, even those that no file can express.
const awkward = { Q: `'a'\n"b"\n`, R: "a\rb", S: " x #y ", T: `it's "so"` };
berth("env", "update", "web", ...Object.entries(awkward).flatMap((it) => ["--env", it.join("=")]));
await page.reload();
await field("Variables").press("Control+End");
await page.keyboard.type("Z=1");
await save();
assert.deepEqual(run("env show web").variables, { ...web.variables, ...awkward, Z: "1" });
await page.go("General");
assert.equal(await field("Memory").inputValue(), "1500 MB");

await page.go("Credentials");
await page.press("Add a credential");
const dialog = page.getByRole("dialog");
await dialog.getByLabel("Name", { exact: true }).fill("bucket");
await field("Send it").selectOption("sigv4");
const key = { Hosts: "s3.test", "Access key id": "AKIA1", Region: "eu west", Service: "s3" };
for (const [label, text] of Object.entries(key)) await page.enter(label, text);
await page.enter("Secret access key", "secret-of-the-bucket");
await page.press("Add credential");
await refused("Region");
await page.enter("Region", "eu-west-1");
await page.press("Add credential");
await page.see("AWS s3 in eu-west-1");
const stored = await page.evaluate(() => JSON.stringify(localStorage));
assert.ok(!(stored + (await page.content())).includes("secret-of-the-bucket"));

await page.goto("/routines/new");
await page.enter("Name", "Nightly triage");
await page.enter("Prompt", "curl -s https://b.test; true");
await field("Environment").selectOption("web");
await page.enter("Time zone", "Asia/Tokyo");
await page.enter("Repeat", "61 9 * * *");
await refused("Repeat");
await page.enter("Repeat", "30 9 1 7 *");
const times = page.getByRole("list", { name: "Next runs" }).getByRole("listitem");
await times.filter({ hasText: "9:30" }).nth(4).waitFor();
await page.choose("Add a schedule", "Once, at a set time");
await page.enter("Time 1", "2099-01-31T09:00");
await page.choose("Add an event", "Issue");
await page.enter("Actions", "pushed");
await page.enter("Repositories", "acme/app");
await page.press("Create");
await refused("Actions");
await inspect(page, "routine-new");
await page.press("Remove the trigger Issue");
await page.enter("Repositories", "");
await page.press("Create");
await page.see("No runs yet");
const routine = berth("routine", "show", "Nightly triage");
assert.deepEqual([routine.at, routine.timezone], [["2099-01-31T00:00:00Z"], "Asia/Tokyo"]);
await page.getByRole("button", { name: "Run now", exact: true }).dblclick();
await page.see(/^succeeded$/);
assert.equal(run(`routine runs ${routine.id}`).length, 1);
await inspect(page, "routine");
run(`routine pause ${routine.id}`);
await page.see("This routine is paused");
assert.equal(await times.count(), 0);

await page.go("Refused hosts");
await page.press("Allow b.test");
await page.see(/^None\. A host that/);
assert.deepEqual(run("env show web").allow, ["a.test", "b.test"]);

// A member sees what the ceilings leave of an environment that was saved before them.
const { token } = run("user add dev@a.test");
const env = { ...process.env, BERTH_URL: SERVER, BERTH_TOKEN: token };
const asMember = (line) =>
  JSON.parse(execFileSync("./berth", ["--output-format", "json", ...line.split(" ")], { env }));
const mine = asMember("env create mine --network full").id;
run("team set --max-network trusted --max-cpus 2");
const member = await newPage(browser);
await member.goto(asMember("open").url);
await member.locator("#main").waitFor();
await member.goto(`/environments/${mine}#network`);
await member.see("Set to Full, but the team allows no wider network level than trusted");
assert.ok(await member.getByRole("radio", { name: "Trusted" }).isChecked());
assert.equal(await member.getByRole("radio").count(), 2);
await inspect(member, "environment-ceilings");
await member.go("General");
assert.equal(await member.getByLabel("CPUs", { exact: true }).inputValue(), "2");
await member.choose("Actions for the environment", "Delete");
await member.confirm("Delete");
await member.see("mine is deleted");
assert.deepEqual([page.faults, member.faults], [[], []]);
await browser.close();
