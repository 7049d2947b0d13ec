// Tests the frame: starting a task, a session's menu and network, the live list, and finding things.
import assert from "node:assert/strict";
import { berth, inspect, launch, SERVER, signedInPage } from "./browser.js";

const browser = await launch();
const run = (line, ...rest) => berth(...line.split(" "), ...rest);
const web = run("env create web --agent shell --allow saved.test").id;
run("env update web --network none");

const page = await signedInPage(browser);
const field = (label) => page.getByLabel(label, { exact: true });
const state = (name) => page.locator(`.session-state[data-state=${name}]`).waitFor();
const inGroup = (group, title) =>
  page.locator(`.live-row[data-attention=${group}]`, { hasText: title }).waitFor();
const results = (words) => page.locator(`[data-results-for="${words}"]`).waitFor();
const rows = page.locator("[data-session]");
const keys = async (...names) => {
  for (const name of names) await page.keyboard.press(name);
};

async function call(method, path, body) {
  const headers = { authorization: `Bearer ${process.env.BERTH_TOKEN}` };
  const response = await fetch(SERVER + path, { method, headers, body: JSON.stringify(body) });
  assert.ok(response.ok, `${method} ${path}: ${response.status}`);
  return response.json();
}

// A draft survives a reload, an error stands by its field, and a double click starts one session.
const task = "echo flaky login\ncurl -s https://a.test https://b.test; true";
await field("Environment").selectOption(web);
await page.see("Set up the environment web");
await page.enter("Task", task);
await page.enter("Repository", "app");
await page.getByText("More options").click();
await page.enter("Time limit", "1h");
await page.press("Start");
await page.locator('[name="repositories[0]"][aria-invalid=true]').waitFor();
await inspect(page, "new-task");
await page.enter("Repository", "git@github.com:acme/app.git");
await page.enter("Branch", "main");
await page.reload();
await page.getByRole("button", { name: "Start", exact: true }).dblclick();
await state("idle");
const [first, ...others] = run("session list");
const id = first.session_id;
assert.deepEqual(
  [others, first.environment, first.ref, first.repositories, first.budget.max_time_secs],
  [[], "web", "main", ["https://github.com/acme/app.git"], 3600],
);

// Two hosts that are allowed at once are both added, and the saved list stays.
await page.go("Network");
const gate = {};
const opened = new Promise((resolve) => (gate.open = resolve));
await page.route(`**/environments/${web}`, async (route) => {
  if (route.request().method() === "PATCH") await opened;
  await route.continue();
});
for (const host of ["a.test", "b.test"]) {
  await page.press(`Allow ${host}`);
  await page.see("This also allows: saved.test");
  await page.confirm("Allow");
}
gate.open();
await page.getByText("allowed now").nth(1).waitFor();
assert.deepEqual(run("env show web").allow, ["a.test", "b.test", "saved.test"]);
await inspect(page, "network");

await page.press("echo flaky login");
await page.enter("Title", "Ошибка входа");
await keys("Enter");
await page.locator(".live-row:not(.unseen)", { hasText: "Ошибка входа" }).waitFor();
await page.choose("Session actions", "Limits");
await page.enter("Cost limit (USD)", "$2.50");
await page.press("Save");
await page.see("The limits are saved.");
await page.choose("Session actions", "Share");
await page.confirm("Share");
await page.getByRole("img", { name: "Shared with the team" }).waitFor();
await page.choose("Session actions", "Details");
await page.see("$2.50 and 1h of turns");
await inspect(page, "details");
await page.press("Close");
await page.choose("Session actions", "Fork");
await page.press("Fork");
await state("suspended");
await page.choose("Session actions", "Archive");
await state("archived");
await page.choose("Session actions", "Unarchive");
await state("suspended");
await page.choose("Session actions", "Delete");
await page.confirm("Delete");
await field("Task").waitFor();

// A result that nobody is looking at is pointed out once, though two tabs are open.
const notified = [];
await page.context().exposeFunction("notified", (text) => notified.push(text));
await page.context().addInitScript(() => {
  window.Notification = class {
    static permission = "granted";
    constructor(title, { body }) {
      window.notified(`${title}: ${body}`);
    }
  };
});
await page.reload();
await inGroup("none", "Ошибка входа");
const second = await page.context().newPage();
await second.goto("/");
await second.locator(".live-row").waitFor();
await call("POST", `/v1/sessions/${id}/messages`, { text: "echo 请修复登录页面 Straße" });
await inGroup("finished", "Ошибка входа");
await second.waitForFunction(() => document.title === "(1) New task · berth");
await second.close();
await keys("Escape", "j");
await page.waitForFunction(() => document.title === "Ошибка входа · berth");
assert.deepEqual(notified, ["Ошибка входа: Finished"]);

// By keyboard alone.
await keys("?");
await page.see("Next session");
await inspect(page, "shortcuts");
await keys("Escape");
await page.getByRole("dialog").waitFor({ state: "detached" });
// Sent together, because a sequence has a time limit.
await Promise.all([keys("g"), keys("s")]);
await results("");
await keys("Control+k");
await page.keyboard.type("STRASSE 登录");
await page.getByRole("option").getByText("Straße", { exact: true }).waitFor();
await inspect(page, "palette");
await keys("Enter");
await page.waitForURL(`**/sessions/${id}`);

// Back returns to the same search and the same row, beyond the first page.
run("pool create elsewhere");
for (let index = 0; index < 45; index++) {
  await call("POST", "/v1/sessions", {
    prompt: `Chore ${index}`,
    environment: "elsewhere",
    agent: "shell",
  });
}
await page.go("Sessions");
await page.enter("Search sessions", "CHORE");
await field("State").selectOption("queued");
await results("CHORE");
await inspect(page, "sessions");
const oldest = rows.getByRole("link", { name: /^Chore 0\b/ });
const list = page.locator(".list-rows");
await list.evaluate((element) => element.scrollTo(0, element.scrollHeight));
await page.locator('[data-session][aria-setsize="45"]').first().waitFor();
await list.evaluate((element) => element.scrollTo(0, element.scrollHeight));
await oldest.waitFor();
const top = await list.evaluate((element) => element.scrollTop);
await oldest.click();
await state("queued");
await page.goBack();
await oldest.and(page.locator(":focus")).waitFor();
assert.equal(await list.evaluate((element) => element.scrollTop), top);
assert.equal(new URL(page.url()).search, "?q=CHORE&state=queued");

await field("Select Chore 0").click();
await field("Select Chore 2").click({ modifiers: ["Shift"] });
await page.press("Delete");
await page.confirm("Delete");
await page.see("Deleted 3 sessions.");
assert.equal(run("session list --search chore").length, 42);
assert.deepEqual(page.faults, []);
await browser.close();
