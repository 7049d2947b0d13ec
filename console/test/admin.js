// Tests Settings, Team, Usage and Pools, as an owner and as a member.
import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { berth, inspect, launch, newPage, SERVER, signedInPage } from "./browser.js";

const browser = await launch();
const page = await signedInPage(browser);
const run = (line) => berth(...line.split(" "));
const field = (label) => page.getByLabel(label, { exact: true });
const button = (name) => page.getByRole("button", { name, exact: true });
const question = page.getByRole("alertdialog");
const status = async (token) =>
  (await fetch(`${SERVER}/v1/me`, { headers: { authorization: `Bearer ${token}` } })).status;

/** Submits the open dialog, and waits until it has closed. */
async function submit(name) {
  await page.getByRole("dialog").getByRole("button", { name, exact: true }).click();
  await page.locator(".dialog").waitFor({ state: "detached" });
}

async function refusal(label, text) {
  await page
    .locator(".field", { has: field(label) })
    .getByText(text)
    .waitFor();
}

const secretOf = (label) =>
  page
    .locator(".copy", { has: button(`Copy ${label}`) })
    .locator("code")
    .innerText();

await page.context().grantPermissions(["clipboard-write"]);
// The mock of GitHub has the test bed's own certificate.
const protocol = await page.context().newCDPSession(page);
await protocol.send("Security.setIgnoreCertificateErrors", { ignore: true });

// Model keys.
writeFileSync("key", "first-key");
const connect = (flags) => run(`model connect --no-verify --secret-file key ${flags}`);
connect("--base-url https://llm.test --set-header x-team:a");
await page.goto("/settings");
await page.press("Edit your Anthropic key");
await page.enter("API key", "second-key");
await page.press("Save key");
await refusal("API key", "invalid x-api-key");
await page.enter("API key", process.env.MODEL_KEY);
await submit("Save key");
assert.deepEqual(
  run("model show").map(({ url, header_names }) => [url, header_names]),
  [["https://llm.test", ["x-team"]]],
);
await page.press("Edit your Anthropic key");
await page.enter("API key", "third-key");
connect("--base-url https://other.test --set-header x-other:a");
await page.press("Save key");
await refusal("API key", "paste the key again");
assert.deepEqual(
  [await field("API key").inputValue(), await field("Address").inputValue()],
  ["", "https://other.test"],
);
await page.enter("Address", "");
await page.see("will be removed: x-other");
await page.enter("API key", process.env.MODEL_KEY);
await inspect(page, "model-key");
await submit("Save key");
await page.press("Add a key");
await field("Provider").selectOption("bedrock");
await field("For the whole team").check();
await field("Sign in with").selectOption("access_key");
await page.enter("Access key id", "AKIAEXAMPLE");
await page.enter("Region", "eu-west-1");
await page.enter("Address", "llm.test");
await page.enter("Secret access key", "fifth-key");
await submit("Save key");
await page.see("As AKIAEXAMPLE");
assert.deepEqual(run("model show")[0].header_names, []);
assert.doesNotMatch(await page.evaluate(() => JSON.stringify({ ...localStorage })), /th-key/);

// Git hosts.
await page.press("Connect a host");
await page.enter("Host", "https://github.com");
await page.enter("Access token", "a-wrong-token");
await page.press("Connect");
await refusal("Access token", "refused this token");
await page.enter("Host", "https://github.com/acme/app/pull/1");
await page.enter("Access token", process.env.GIT_TOKEN);
await submit("Connect");
run("git connect a.test --secret-file key");
await page.reload();
await page.see("Git alone, with no pull requests");
await page.press("Replace the token for a.test");
await page.enter("Access token", "another-token");
await field("Kind").selectOption("gitlab");
await submit("Save");
assert.match(run("git webhook a.test").url, /\/v1\/git\/webhooks\/a\.test\//);
run("git webhook a.test --remove");
await button("Disconnect a.test").dblclick();
await page.confirm("Disconnect");
await button("Disconnect a.test").waitFor({ state: "detached" });
assert.deepEqual(run("git list"), ["github.com"]);

await page.enter("Your name", "Ada");
await page.press("Save author");
await page.see("New sessions use this author");
assert.deepEqual(run("git identity"), { name: "Ada", email: "owner@localhost" });

await page.press("Add webhook");
await page.enter("Name", "alerts");
await page.enter("URL", "https://b.test/hook");
await field("Finishes").uncheck();
await submit("Add");
await secretOf("the signing secret of alerts");
await page.press("Test alerts");
await page.see("alerts accepted the test.");
assert.deepEqual(run("webhook list")[0].events, ["failed", "needs_input"]);

// Tokens.
await page.press("New token");
await page.enter("Token name", "ci");
await submit("Create token");
const token = await secretOf("the token ci");
const headers = { authorization: `Bearer ${token}` };
await fetch(`${SERVER}/v1/tokens`, { method: "POST", headers, body: '{"name": "deploy"}' });
await page.press("Revoke first");
await question.getByText("The terminal on the server's machine uses this token").waitFor();
await page.confirm("Cancel");
await page.press("Revoke ci");
await question.getByText("The token deploy").waitFor();
await page.confirm("Revoke");
await button("Revoke ci").waitFor({ state: "detached" });
assert.deepEqual(
  run("token list").map(({ name }) => name),
  ["Chrome on Linux", "first"],
);

// A GitHub App, there and back twice.
await page.goto("/team/server");
await page.press("Create an App");
await page.enter("Organisation", "acme");
await page.press("Continue");
await page.see("berth for acme is registered");
await page.press("Rotate the key");
await page.confirm("Rotate");
await page.see("The sealing key is now");
await inspect(page, "team-server");
await page.goto("/settings/github/callback?code=usercode&state=planted");
await page.see("nothing was changed");
await page.go("Back to Settings");
await page.press("Link your account on github.com");
await button("Unlink your account on github.com").waitFor();
assert.equal(run("github status")[0].linked, "octo");
await page.press("Set up webhooks");
await submit("Create secret");
await secretOf("the webhook secret for github.com");
await button("New secret for github.com").waitFor();

// Agents and profiles.
await page.press("Add agent");
await page.enter("Name", "mine");
await page.enter("Command", "mine --acp");
await page.getByRole("dialog").getByRole("button", { name: "Add", exact: true }).click();
await refusal("Command", "is one word");
await page.enter("Command", "mine\n--acp");
await inspect(page, "add-agent");
await submit("Add");
assert.deepEqual(run("agent list").at(-1).custom.command, ["mine", "--acp"]);
mkdirSync("profile/skills/ship", { recursive: true });
writeFileSync("profile/skills/ship/SKILL.md", "Ship it");
run("profile push profile");
await page.reload();
await page.see("1 skill");
await inspect(page, "settings");
await page.press("Clear your profile");
await question.getByRole("button", { name: "Clear", exact: true }).click();
await button("Clear your profile").waitFor({ state: "detached" });
assert.deepEqual(run("profile show").files, []);

// Users.
await page.goto("/team");
const tokens = {};
for (const email of ["a@a.test", "b@a.test"]) {
  await page.press("Add user");
  await page.enter("Email", email);
  await submit("Add");
  tokens[email] = await secretOf(`the token of ${email}`);
  await page.press(`Copy the token of ${email}`);
}
assert.equal(await secretOf("the token of a@a.test"), tokens["a@a.test"]);
await page.choose("Manage b@a.test", "New token");
await page.confirm("Replace their tokens");
await page.getByText(tokens["b@a.test"]).waitFor({ state: "detached" });
assert.equal(await status(tokens["b@a.test"]), 401);
await page.choose("Manage b@a.test", "Make owner");
await page.confirm("Cancel");
await page.choose("Manage b@a.test", "Disable");
await page.confirm("Disable");
await page.getByText("Disabled", { exact: true }).waitFor();
await page.choose("Manage b@a.test", "Enable");
await page.getByText("Disabled", { exact: true }).waitFor({ state: "detached" });
await page.choose("Manage b@a.test", "New token");
await page.confirm("Replace their tokens");
assert.equal(await status(await secretOf("the token of b@a.test")), 200);
await page.choose("Manage a@a.test", "Limits…");
await page.enter("Cost limit per day (USD)", "$20");
await submit("Save");
await page.see("$20.00 a day");
assert.equal(run("user list")[2].role, "member");
await inspect(page, "team-users");

// A stale form undoes nothing.
await page.go("Ceilings");
await page.enter("Maximum memory", "1500MB");
await page.enter("Denied hosts", "mine.test");
run("team set --deny theirs.test --max-cpus 2");
await page.press("Save");
await page.see(/^\s*Saved\.$/);
const { cpus, memory_bytes, denied_hosts } = run("team show").ceilings;
assert.deepEqual(
  [cpus, memory_bytes, denied_hosts.sort()],
  [2, 1.5e9, ["mine.test", "theirs.test"]],
);
assert.equal(await field("Maximum memory").inputValue(), "1500 MB");
await inspect(page, "team-ceilings");

// Pools.
await page.goto("/pools");
await page.press("New pool");
await page.enter("Name", "build");
await submit("Create");
await secretOf("the secret of the pool build");
const [{ secret_id }] = run("pool show build").secrets;
await page.press("Add a secret");
await page.press(`Revoke ${secret_id}`);
await page.confirm("Revoke");
await button(`Revoke ${secret_id}`).waitFor({ state: "detached" });
await button(/^Revoke secret_/).waitFor();
await inspect(page, "pool");
await page.choose("More for this pool", "Delete");
await page.confirm("Delete");
await page.press("Rotate the token key");
await page.confirm("Rotate");
await page.see("signed with a new key");
assert.equal(run("pool list").length, 1);
await inspect(page, "pools");

// The audit log, to its end.
const refused = { method: "PATCH", headers: { authorization: `Bearer ${tokens["a@a.test"]}` } };
for (let count = 0; count < 100; count++)
  await fetch(`${SERVER}/v1/team`, { ...refused, body: "{}" });
await page.goto("/team/audit");
await page.press("Show earlier entries");
await page.see("No earlier entries.");
await page.see("owner@localhost created a sign-in link");
await field("User").selectOption("owner@localhost");
await page.getByText("which was not allowed").first().waitFor({ state: "detached" });
await page.see("owner@localhost deleted the pool build");
await page.see("changed the limits of a@a.test: max daily cost from none to $20");
await inspect(page, "team-audit");
await page.enter("Search the log", "REVOKED ci");
await page.reload();
await page.see("owner@localhost revoked the token ci");
const [file] = await Promise.all([
  page.waitForEvent("download"),
  page.press("Download as JSON lines"),
]);
assert.match(readFileSync(await file.path(), "utf8"), /revoked the token ci/);

run("run --agent shell true");
await page.goto("/usage");
await page.see("The median is");
await page.press("Environment");
await page.getByRole("cell", { name: /^Default/ }).waitFor();
await page.getByRole("row", { name: /a@a\.test \$0\.00 of \$20\.00/ }).waitFor();
await page.press("Set a price");
await page.enter("Model", "Qwen/Qwen3");
await page.enter("Input", "$0.20");
await page.enter("Output", "0.6");
await submit("Save price");
await button("Remove the price of qwen/qwen3").waitFor();
assert.equal(run("model price list")[0].output, 0.6);
await inspect(page, "usage");

// A member is offered nothing that they may not use.
const member = await newPage(browser);
const forbidden = [];
member.on("response", (response) => response.status() === 403 && forbidden.push(response.url()));
await member.goto("/team/audit");
await member.enter("Token", tokens["a@a.test"]);
await member.press("Sign in");
await member.see("1500 MB");
assert.equal(await member.locator(".page").getByRole("button").count(), 0);
await member.go("Usage");
await member.see("$0.00 of $20.00");
await member.go("Settings");
await member.see("Set by an owner");
assert.equal(await member.getByRole("button", { name: "the team's" }).count(), 0);
assert.deepEqual([forbidden, member.faults], [[], []]);
await browser.close();
