// Tests each way to sign in, and that another site can do nothing with the cookie.
import assert from "node:assert/strict";
import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { berth, inspect, launch, newPage, SERVER, signInAs } from "./browser.js";

const browser = await launch();
const me = (page) =>
  page.evaluate(() =>
    fetch("/v1/me", {
      headers: { "x-berth-console": localStorage.getItem("x-berth-console") },
    }).then((response) => response.json()),
  );

/** Signs in. Returns the resulting user and role, or the start of the error message. */
async function attempt(account) {
  const page = await newPage(browser);
  await page.goto("/usage?days=7");
  await signInAs(page, account);
  await page.locator(".sign-in [role=alert], #main").waitFor();
  assert.equal(page.url(), `${SERVER}/usage?days=7`);
  const { email, role } = await me(page);
  const outcome = email
    ? `${email} ${role}`
    : (await page.getByRole("alert").innerText()).slice(0, 24);
  await page.context().close();
  return outcome;
}

const DENIED = "Your account may not use";
const UNVERIFIED = "Your email address is no";
const TAKEN = "Your email address belon";
berth("user", "add", "known@a.test");
const accounts = JSON.parse(readFileSync("accounts.json", "utf8"));
const save = () => writeFileSync("accounts.json", JSON.stringify(accounts));
const staff = (email, email_verified) => ({ email, email_verified, groups: ["staff"] });
Object.assign(accounts, {
  outsider: { ...accounts.dev, email: "out@a.test", groups: ["other"] },
  unverified: staff("known@a.test"),
  quoted: staff("new@a.test", "false"),
  nameless: staff(),
  partner: { email: "dev@b.test", email_verified: true },
  known: staff("Known@a.test", true),
  twin: staff("known@a.test", true),
  first: staff("owner@localhost", true),
});
save();
for (const [account, expected] of Object.entries({
  lead: "lead@a.test owner",
  outsider: DENIED,
  unverified: UNVERIFIED,
  quoted: UNVERIFIED,
  nameless: "Your identity provider s",
  partner: "dev@b.test member",
  known: "known@a.test member",
  twin: TAKEN,
  first: TAKEN,
})) {
  assert.equal(await attempt(account), expected, account);
}
accounts.lead = staff("renamed@a.test", true);
save();
assert.equal(await attempt("lead"), "lead@a.test member");
berth("user", "disable", "lead@a.test");
assert.equal(await attempt("lead"), "Your user is disabled. A");

const page = await newPage(browser);
await page.goto("/v1/sign-in/callback?code=planted&state=guess");
await page.see("did not work");
await inspect(page, "sign-in");

const env = { HOME: `${process.cwd()}/terminal` };
const login = spawn("./berth", ["login", SERVER], { env });
// It may exit before the click that approves it has returned.
const loginExit = once(login, "exit");
let stderr = "";
while (!/\/login\/\w+\n/.test(stderr)) stderr += (await once(login.stderr, "data"))[0];
await page.goto(stderr.trim().split("\n").at(-1));
await signInAs(page, "dev");
await page.see(`Code ${/code (\w+)/.exec(stderr)[1]}`);
await inspect(page, "approve");
await page.press("Approve");
assert.deepEqual(await loginExit, [0, null]);
const terminal = (...words) => execFileSync("./berth", words, { env, encoding: "utf8" });
assert.match(terminal("token", "list"), /terminal .*in use here\n.*Chrome on Linux .*browser/);

const link = terminal("open").trim();
const linked = await newPage(browser);
await linked.goto(link);
await linked.locator("#main").waitFor();
assert.equal(linked.url(), `${SERVER}/`);
await linked.goto("/settings");
await linked.press("New token");
await linked.enter("Token name", "lasting");
await linked.getByLabel("Expires after").selectOption("Never");
await linked.press("Create token");
await linked.see("It expires sooner than you asked");
await linked
  .getByRole("listitem")
  .filter({ hasText: /lasting.*in 29 days/ })
  .waitFor();

const late = await newPage(browser);
await late.goto(link);
await late.see("has been used");
assert.equal(late.url(), `${SERVER}/`);
await late.context().close();

// The sign-in ends while a secret is being typed.
await linked.press("Connect a host");
await linked.enter("Host", "git.test");
await linked.enter("Access token", "typed-before");
terminal("logout");
// The page may find out by itself, and so take the button away before it is pressed.
await linked.keyboard.press("Enter");
await linked.getByRole("heading", { name: "Sign in again" }).waitFor();
await inspect(linked, "sign-in-again");
await page.goto("/settings");
await page.see("This browser");
assert.equal(await page.getByRole("button", { name: /^Revoke/ }).count(), 0);
await linked.enter("Token", "wröng");
await linked.press("Sign in");
await linked.see("This token is not valid here");
const { token } = berth("token", "create", "again", "--user", "dev@a.test", "--replace");
await linked.enter("Token", ` ${token} `);
await linked.press("Sign in");
await linked.getByRole("dialog").waitFor();
assert.equal(await linked.getByLabel("Access token").inputValue(), "typed-before");
await linked.press("Connect");
await linked.see("git.test is connected.");
await linked.context().close();

await page.goto("/settings?from=here#tokens");
await page.enter("Token", token);
await page.press("Sign in");
await page.getByRole("button", { name: "Revoke again" }).waitFor();
assert.equal(page.url(), `${SERVER}/settings?from=here#tokens`);

const tab = await page.context().newPage();
await tab.goto(`${SERVER}/environments`);
assert.equal((await me(tab)).email, "dev@a.test");
await tab.close();

// Another port is the same site, so the browser does send it the cookie.
const [cookie] = (await page.context().cookies(SERVER)).filter(({ name }) =>
  name.startsWith("berth-"),
);
assert.deepEqual([cookie.httpOnly, cookie.sameSite], [true, "Strict"]);
const site = createServer((request, response) => response.end(request.headers.cookie)).listen(
  7200,
  "127.0.0.1",
);
const received = await (await page.goto("http://127.0.0.1:7200")).text();
assert.ok(received.includes(cookie.value));
assert.equal(await page.evaluate(() => localStorage.length), 0);
for (const headers of [
  { cookie: received, "x-berth-console": "1" },
  { cookie: received, "x-berth-console": cookie.value },
  { authorization: `Bearer ${cookie.value}` },
]) {
  assert.equal((await fetch(`${SERVER}/v1/me`, { headers })).status, 401);
}
const statuses = [];
page.on(
  "response",
  (response) => response.request().method() === "POST" && statuses.push(response.status()),
);
await page.evaluate(async (url) => {
  const init = { method: "POST", credentials: "include", body: '{"name": "forged"}' };
  await fetch(url, { ...init, mode: "no-cors" }).catch(() => {});
  await fetch(url, { ...init, headers: { "x-berth-console": "1" } }).catch(() => {});
}, `${SERVER}/v1/environments`);
site.close();
assert.ok(
  statuses.every((status) => status === 401),
  String(statuses),
);
await page.goto("/environments");
await page.locator("#main").getByText("Default").first().waitFor();
assert.equal(await page.getByText("forged").count(), 0);

await page.goto("/settings");
await page.enter("Your name", "a private draft");
const drafts = () => page.evaluate(() => JSON.stringify({ ...localStorage }));
assert.match(await drafts(), /a private draft/);
await page.locator("#main").getByRole("button", { name: "Sign out", exact: true }).click();
await page.confirm("Sign out");
await page.getByRole("heading", { name: "Sign in to berth" }).waitFor();
assert.doesNotMatch(await drafts(), /a private draft/);
await page.enter("Token", process.env.BERTH_TOKEN);
await page.press("Sign in");
await page.locator("#main").waitFor();
assert.equal((await me(page)).email, "owner@localhost");
await browser.close();
