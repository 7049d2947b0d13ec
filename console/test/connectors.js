// Adds connectors in the console, and gives them to an environment, a routine and a task.
import assert from "node:assert/strict";
import { berth, inspect, launch, signedInPage } from "./browser.js";

const MCP = "http://127.0.0.1:7300";
const browser = await launch();
const page = await signedInPage(browser);
const field = (label) => page.getByLabel(label, { exact: true });
const dialog = page.getByRole("dialog");
const submit = (name) => dialog.getByRole("button", { name, exact: true }).click();
const save = () => page.press("Save").then(() => page.see(/^\s*Saved\./));

await page.goto("/settings#connectors");
await page.press("Add connector");
await dialog.getByLabel("Name", { exact: true }).fill("fixed");
await page.enter("URL", `${MCP}/key`);
await field("Login").selectOption("token");
await page.enter("Token", "wrong");
await submit("Add");
await page.see(/refused the token/);
await inspect(page, "connector-form");
await page.enter("Token", "fixed-token-5d1e");
await submit("Add");
await dialog.waitFor({ state: "detached" });

await page.choose("More for fixed", "Allowed tools…");
await field("All that the server offers").uncheck();
await submit("Save");
await page.see("Choose at least one tool.");
await field("read_note").check();
await inspect(page, "connector-tools");
await submit("Save");
await page.see("1 of 3 tools");

await page.press("Add connector");
await dialog.getByLabel("Name", { exact: true }).fill("notes");
await page.enter("URL", `${MCP}/mcp`);
await submit("Sign in");
await page.see("You are signed in to notes.");
// The next sign-in shows the same message, so this one must go first.
await page.reload();
await fetch(`${MCP}/expire?all=1`);
await page.press("Test notes");
await page.see(/^Signed out\./);
await inspect(page, "connectors");
await page.press("Sign in to notes");
await page.see("You are signed in to notes.");
const summary = ({ name, tools, error }) => [name, tools, error];
assert.deepEqual(berth("connector", "list").map(summary), [
  ["fixed", ["read_note"], null],
  ["notes", [], null],
]);

await page.goto("/environments/Default#general");
await field("fixed").check();
await save();
assert.deepEqual(berth("env", "show", "Default").connectors, ["fixed"]);

berth("routine", "create", "nightly", "--agent", "shell", "--prompt", "true");
await page.goto("/routines/nightly#settings");
await page.getByText("Agent, model and tools", { exact: true }).waitFor();
await field("notes").check();
await save();
assert.deepEqual(berth("routine", "show", "nightly").connectors, ["notes"]);

await page.goto("/");
await page.getByText("More options").click();
await field("notes").check();
await field("Agent").selectOption("shell");
await page.getByRole("textbox", { name: "Task", exact: true }).fill("true");
await inspect(page, "connectors-new-task");
await page.press("Start");
await page.waitForURL(/\/sessions\/session_/);
assert.deepEqual(berth("session", "show", "last").connectors, ["fixed", "notes"]);
await browser.close();
