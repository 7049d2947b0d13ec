// Reads and steers a conversation with the real Claude Code, and then a shell session.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { berth, inspect, launch, signedInPage } from "./browser.js";

const HOSTILE = "<img src=https://a.test/x onerror=alert(1)><script>alert(2)</script>";
const FILE = "/workspace/login.test.js";
const call = (tool, input) => ({ tool, input });
const options = ["Retry", "Wait"].map((label) => ({ label, description: `${label} for the page` }));
const replies = {
  "Fix the flaky login test": [
    {
      text: "I'll start with the test.",
      ...call("TaskCreate", { subject: "Find the race", description: "" }),
    },
    call("TaskUpdate", { taskId: "1", status: "in_progress" }),
    call("Write", { file_path: FILE, content: "await click();\nawait sleep(500);\n" }),
    call("Read", { file_path: FILE }),
    call("Grep", { pattern: "sleep" }),
    call("Edit", {
      file_path: FILE,
      old_string: "await sleep(500);",
      new_string: "await waitForURL(home);",
    }),
    call("Bash", {
      command: String.raw`printf '10%%\r100%%\n\033[32mpassed\033[0m\n'`,
      description: "the tests",
    }),
    {
      text:
        `**Fixed.** ${HOSTILE} ![picture](https://a.test/leak) [link](javascript:alert(3))\n\n` +
        "| Runs | Failures |\n|---|--:|\n| 200 | 0 |\n\n```js\nconst home = '/';\n```",
    },
  ],
  "Ask me": [
    {
      text: "First half.",
      ...call("AskUserQuestion", {
        questions: [{ question: "Which fix?", header: "Fix", multiSelect: true, options }],
      }),
    },
  ],
  Fetch: [call("WebFetch", { url: "https://b.test", prompt: "read" })],
  Hang: [call("Bash", { command: "sleep 777" })],
  // Claude Code refuses this, and names the file that the plan belongs in.
  "Where do plans go?": [call("ExitPlanMode", { plan: "x" })],
};
const script = (more) => writeFileSync("replies.json", JSON.stringify({ ...replies, ...more }));
script();

berth(
  "env",
  "create",
  "talk",
  "--setup-script",
  (writeFileSync("bad.sh", "echo Installing\nno-such-installer"), "bad.sh"),
);
const { session_id: id } = berth("run", "-e", "talk", "--detach", "Fix the flaky login test");
const browser = await launch();
const page = await signedInPage(browser);
const talk = page.getByRole("region", { name: "Conversation", exact: true });
const box = talk.getByLabel("Message", { exact: true });
const scroller = talk.locator(".talk-scroller");
const turn = (number) => talk.getByRole("article", { name: `Turn ${number}`, exact: true });
const ended = (number) => turn(number).last().locator(".turn-end").waitFor({ state: "attached" });
const press = (name, within = talk) => within.getByRole("button", { name, exact: true }).click();
const hasText = (locator, text) => locator.filter({ hasText: text }).waitFor();
async function send(text) {
  await box.fill(text);
  await box.press("Enter");
  await page.waitForFunction(() => document.getElementById("message-box").value === "");
}

// A failed start has its error once, its log, and no message box.
await page.goto(`/sessions/${id}`);
await hasText(talk.getByRole("alert"), "no-such-installer");
await hasText(talk.locator(".start-steps .output"), "Installing");
assert.equal((await talk.innerText()).split("command not found").length, 2);
assert.doesNotMatch(await talk.innerText(), /berth shell/);
assert.equal(await box.count(), 0);
await inspect(page, "conversation-failed");
writeFileSync("good.sh", "true");
berth("env", "update", "talk", "--setup-script", "good.sh");
await press("Retry");

// Each tool call is shown as what it is, and the agent's text stays text.
await turn(1).getByRole("cell", { name: "200", exact: true }).waitFor();
await turn(1).getByRole("button", { name: "Fork after turn 1" }).waitFor();
assert.equal(await talk.getByRole("article").count(), 1);
assert.equal(await talk.locator(".todos .doing").innerText(), "Find the race");
assert.equal(await talk.locator("del").innerText(), "await sleep(500);");
assert.equal(await talk.locator(".output").innerText(), "100%\npassed\n");
assert.equal(await talk.locator(".ansi-green").innerText(), "passed");
await talk.getByRole("button", { name: /^Read 1 file, ran 1 search/ }).waitFor();
await hasText(talk.locator(".markdown-code .hljs-keyword"), "const");
assert.equal(await talk.locator(":is(img, script, a[href^=javascript])").count(), 0);

// Queued messages wait below the turn, where they can be changed.
await send("Ask me");
await talk.getByRole("checkbox", { name: /^Wait/ }).check();
await hasText(talk.locator(".activity"), "Waiting for you");
await send("regretted");
await send("misspelt");
const queued = (text) => talk.locator(".queued", { hasText: text });
await press("Edit", queued("misspelt"));
await talk.getByLabel("Queued message").fill("corrected");
await page.keyboard.press("Enter");
await queued("corrected").getByRole("button", { name: "Withdraw" }).waitFor();
await box.fill("half a thought");
await press("Withdraw", queued("regretted"));
await page.waitForFunction(() =>
  document.getElementById("message-box").value.endsWith("regretted"),
);
await talk.getByLabel("Your own words for question 1").fill("then log it");
await page.reload();
await queued("corrected").waitFor();
assert.equal(await box.inputValue(), "half a thought\n\nregretted");
await inspect(page, "conversation");
await press("Answer");
await hasText(turn(4), "heard: corrected");
await hasText(turn(2).locator(".markdown"), "Wait, then log it");
assert.equal(await turn(3).count(), 0);

await send("Fetch");
await hasText(talk.locator(".ask"), "https://b.test");
await talk.getByLabel("Reason to deny").fill("use the cache");
await press("Deny");
await hasText(turn(5), "heard: use the cache");

// The mode and the model change between turns, and approving a plan leaves plan mode.
await press("Mode: Default mode");
await page.getByRole("menuitemradio", { name: /^Plan/ }).click();
await press("Model: Default model");
await page.getByRole("menuitemradio", { name: "Haiku" }).click();
await talk.getByRole("button", { name: "Model: Haiku" }).waitFor();
await send("Where do plans go?");
await ended(6);
const file_path = /\/\S+\/plans\/\S+\.md/.exec(await turn(6).innerText())[0];
const propose = call("ExitPlanMode", {});
script({
  Plan: [
    call("Write", { file_path, content: "## Steps\n\n1. Add an **index**" }),
    propose,
    propose,
  ],
});
await send("Plan");
await hasText(talk.locator(".ask strong"), "index");
await talk.getByLabel("What to change").fill("Say which column");
await press("Send back");
await hasText(turn(7).locator(".call-reason"), "Say which column");
await page.waitForFunction(() => document.querySelector(".ask textarea")?.value === "");
await press("Approve");
await talk.getByRole("button", { name: "Mode: Default mode" }).waitFor();
await ended(7);

// A dropped connection loses and repeats nothing, and an interrupt is no failure.
await send("Hang");
await hasText(talk.locator(".activity"), "sleep 777");
await page.route("**/sessions/*/events", (route) => route.abort());
await page.evaluate(() => stop());
await hasText(talk.getByRole("alert"), "has dropped");
await press("Interrupt");
await page.unroute("**/sessions/*/events");
await turn(8).getByText("Interrupted", { exact: true }).waitFor();
await talk.getByRole("alert").waitFor({ state: "detached" });
assert.equal(await turn(8).locator(":is(.bad, .failed)").count(), 0);

// A fork has its parent's turns up to the fork.
await press("Fork after turn 2");
await talk.getByRole("link", { name: "Fix the flaky login test", exact: true }).waitFor();
await hasText(turn(2), "Wait, then log it");
assert.equal(await turn(4).count(), 0);

// A turn of several pages opens at its end. Earlier output loads above it without moving it.
const count = "seq 250000; exit 3";
const shell = berth("run", "--agent", "shell", "--detach", count).session_id;
await page.goto(`/sessions/${shell}`);
await turn(1).getByText("Exit status 3", { exact: true }).waitFor();
await page.reload();
await hasText(turn(1).locator(".message"), "seq 250000");
await page.waitForFunction(
  (it) => it.scrollHeight - it.scrollTop - it.clientHeight < 2,
  await scroller.elementHandle(),
);
await inspect(page, "conversation-shell");
for (;;) {
  const jump = await scroller.evaluate(async (it) => {
    if (!it.querySelector(".talk-edge")) return;
    const [first, second] = it.querySelectorAll("[data-row]");
    it.scrollTop = 0;
    const row = (second ?? first).getBoundingClientRect.bind(second ?? first);
    const before = row().bottom;
    while (it.scrollTop === 0 && it.querySelector(".talk-edge"))
      await new Promise(requestAnimationFrame);
    return second ? row().bottom - before : 0;
  });
  if (jump === undefined) break;
  assert.ok(Math.abs(jump) < 2, `the page jumped by ${jump} px`);
}
await turn(1)
  .getByRole("button", { name: /^Started/ })
  .waitFor();
await press("Go to the latest");
await turn(1).getByText("Exit status 3", { exact: true }).waitFor();
await browser.close();
