// A real Vite app in the preview pane and in its own tab, what its page cannot reach, and the file
// browser.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, realpathSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { berth, inspect, launch, newPage, SERVER, signedInPage } from "./browser.js";

const { session_id: id } = berth("run", "--agent", "shell", "mkdir node_modules");
const shell = (script) => berth("send", id, script);

/** An npm package, and those that it needs on this machine. */
function withNeeds(name, installed = new Set()) {
  const folder = join(import.meta.dirname, "../node_modules", name);
  let manifest;
  try {
    manifest = JSON.parse(readFileSync(join(folder, "package.json")));
  } catch {
    return installed;
  }
  if (installed.has(name)) return installed;
  installed.add(name);
  const needs = Object.keys({ ...manifest.dependencies, ...manifest.optionalDependencies });
  return needs.reduce((all, need) => withNeeds(need, all), installed);
}
const packages = execFileSync(
  "tar",
  ["-cC", join(import.meta.dirname, "../node_modules/"), ...withNeeds("vite")],
  { maxBuffer: Infinity },
);
execFileSync("./berth", ["cp", "-", `${id}:node_modules`], { input: packages });
berth("cp", realpathSync(process.execPath), `${id}:/usr/bin/node`);

const FILES = {
  "index.html": `<!doctype html><html lang="en"><title>App</title><h1></h1>
    <script type="module" src="/main.js"></script></html>`,
  "main.js": `import { title } from "./title.js";
const show = (text) => (document.querySelector("h1").textContent = text);
show(title);
import.meta.hot.accept("./title.js", (changed) => show(changed.title));
`,
  "title.js": `export const title = "First";\n`,
  // A second server, which counts its requests and tries to set cookies for other hosts.
  "other/server.cjs": `let count = 0;
require("http").createServer((request, response) => {
  if (request.url === "/count") return response.end(String(count));
  if (request.url === "/secret") count++;
  if (request.url === "/echo") return request.pipe(response);
  if (request.url === "/events") return response.write("first");
  if (request.url === "/old") return response.writeHead(302, { location: "http://localhost:8000/new" }).end();
  response.setHeader("access-control-allow-origin", request.headers.origin ?? "*");
  response.setHeader("access-control-allow-credentials", "true");
  response.setHeader("x-frame-options", "DENY");
  response.setHeader("set-cookie", "app=1; Domain=localhost; Path=/");
  response.setHeader("content-type", "text/html");
  response.end("<h1>" + request.url + " with [" + (request.headers.cookie ?? "") + "]</h1>");
}).on("upgrade", (_, socket) => socket.destroy(count++ && undefined)).listen(8000, "::1");`,
  "other/logo.svg": `<svg xmlns="http://www.w3.org/2000/svg" width="120" height="80"
    onload="alert(1)"><circle cx="60" cy="40" r="30" fill="teal"/></svg>`,
  "other/data.bin": "\0\x01\x02",
  "other/large.log": "a line of the log\n".repeat(70_000),
};
for (const [name, text] of Object.entries(FILES)) {
  mkdirSync(dirname(`app/${name}`), { recursive: true });
  writeFileSync(`app/${name}`, text);
}
berth("cp", "app/.", `${id}:`);

const browser = await launch();
const page = await signedInPage(browser);
// The frame's requests are meant for other origins.
page.removeAllListeners("request");
const heading = (within, name) => within.getByRole("heading", { name, exact: true }).waitFor();
const setTitle = (title) => shell(`echo 'export const title = "${title}";' >title.js`);

// The pane finds the server by itself, and an edit arrives without a reload.
await page.goto(`/sessions/${id}/preview`);
await page.see("No server is running");
shell("node node_modules/vite/bin/vite.js </dev/null >/tmp/vite.log 2>&1 &");
const pane = page.frameLocator("iframe");
const connected = (tab) =>
  tab.waitForEvent("console", (line) => /vite. connected/.test(line.text()));
await Promise.all([connected(page), heading(pane, "First")]);
await pane.locator("html").evaluate(() => (window.isSamePage = true));
setTitle("Second");
await heading(pane, "Second");
assert.ok(await pane.locator("html").evaluate(() => window.isSamePage));

shell("node other/server.cjs >/tmp/other.log 2>&1 &");
await page.getByRole("option", { name: "8000 node" }).waitFor({ state: "attached" });
const [vite, other] = berth("session", "ports", id).map(({ url }) => new URL(url).origin);

// The app's own cookies work in the frame, and berth's never reach the app.
await page.getByLabel("Port", { exact: true }).selectOption("8000");
await heading(pane, "/ with []");
await page.enter("Path", "http://localhost:8000/old");
await page.keyboard.press("Enter");
await heading(pane, "/new with [app=1]");
const echoed = await pane.locator("html").evaluate(async () => {
  const first = await (await fetch("/events")).body.getReader().read();
  const echo = await fetch("/echo", { method: "POST", body: new Uint8Array(200_000) });
  return [new TextDecoder().decode(first.value), (await echo.blob()).size];
});
assert.deepEqual(echoed, ["first", 200_000]);
await page.getByLabel("Port", { exact: true }).selectOption("5173");
await heading(pane, "Second");

// A pasted URL works, with its path and fragment.
const tab = await page.context().newPage();
await tab.goto(`${other}/deep?a=1&b=%2F#part`);
await tab.getByText("/deep?a=1&b=%2F with").waitFor();
assert.equal(tab.url(), `${other}/deep?a=1&b=%2F#part`);
await Promise.all([connected(tab), tab.goto(vite)]);
setTitle("Third");
await heading(tab, "Third");

// The browser is signed in to the console and to both previews. One page tries the other two.
async function reach({ other, server }) {
  const read = (url, init) =>
    fetch(url, { credentials: "include", ...init }).then(
      (response) => response.ok,
      () => false,
    );
  const load = (tag, src) =>
    new Promise((done) => {
      const element = Object.assign(document.createElement(tag), { src });
      element.onload = element.onerror = done;
      document.body.append(element);
    });
  const socket = new WebSocket(`${other.replace("http", "ws")}/secret`);
  await new Promise((done) => (socket.onclose = done));
  await Promise.all([load("img", `${other}/secret`), load("script", `${other}/secret`)]);
  for (const path of ["/secret", "/.berth/entered?path=/secret"])
    await load("iframe", other + path);
  const answers = await Promise.all([
    read(`${server}/v1/me`),
    read("/v1/me").then(() => fetch("/v1/me").then(async (it) => /user_id/.test(await it.text()))),
    read(`${server}/v1/sessions`, {
      method: "POST",
      mode: "no-cors",
      body: '{"prompt":"x","agent":"shell"}',
    }),
    read(`${other}/secret`),
    read(`${other}/secret`, { method: "POST", mode: "no-cors" }),
  ]);
  return {
    answers: answers.filter(Boolean),
    cookies: document.cookie,
    key: await Promise.resolve()
      .then(() => top.localStorage.getItem("x-berth-console"))
      .catch(() => null),
  };
}
assert.deepEqual(page.faults, []);
const sessions = berth("session", "list").length;
for (const hostile of [pane, tab]) {
  const reached = await hostile
    .locator("html")
    .evaluate(`(${reach})(${JSON.stringify({ other, server: SERVER })})`);
  assert.deepEqual(reached, { answers: [], cookies: "", key: null });
}
assert.equal(berth("session", "list").length, sessions);
const count = () => shell("curl -s 'http://[::1]:8000/count'").output;
assert.equal(count(), "0");
await tab.goto(`${other}/secret`);
assert.equal(count(), "1", "a request that arrives is counted");
await tab.close();
// The browser has reported each frame that it blocked.
page.faults.length = 0;

// A teammate, who signs in by the machine's other name, gets in only while the preview is shared.
const { token } = berth("user", "add", `${id}@a.test`);
const guest = await newPage(browser);
await guest.goto(SERVER.replace("127.0.0.1", "localhost"));
await guest.enter("Token", token);
await guest.press("Sign in");
await guest.locator("#main").waitFor();
await guest.goto(vite);
await guest.see("This preview is private, or is gone");
await page.press("Share the preview with your team");
await page.getByRole("button", { name: "Stop sharing the preview" }).waitFor();
await Promise.all([connected(guest), guest.goto(vite)]);
await heading(guest, "Third");
const cut = guest.waitForEvent("console", (line) => /server connection lost/.test(line.text()));
berth("session", "unshare", id, "--port", "5173");
await cut;
assert.equal(await guest.evaluate(async () => (await fetch("/title.js")).status), 401);
await guest.close();

await page.getByLabel("Port", { exact: true }).selectOption("8000");
await inspect(page, "preview");

// The file browser.
await page.go("Files");
await page.getByRole("button", { name: "main.js" }).waitFor();
await inspect(page, "files");
await page.press("main.js");
await page.locator(".files .hljs-keyword").first().waitFor();
await inspect(page, "file");
await page.press("Parent folder");
await page.press("other");
async function saved(button) {
  const [download] = await Promise.all([page.waitForEvent("download"), page.press(button)]);
  return download.path();
}
const names = execFileSync("tar", ["-tf", await saved("Download this folder")]).toString();
assert.match(names, /^other\/logo\.svg$/m);
await page.press("logo.svg");
await page.see("120 × 80");
const source = await page.getByRole("img", { name: "logo.svg" }).getAttribute("src");
const viewer = await page.context().newPage();
await assert.rejects(viewer.goto(source), "the image cannot be opened as a page");
await viewer.close();
await page.press("Parent folder");
await page.press("data.bin");
await page.see("Binary file");
await page.press("Parent folder");
await page.press("large.log");
await page.see("Showing the first 1.0 MiB");
assert.equal(readFileSync(await saved("Download this file"), "utf8"), FILES["other/large.log"]);

// Nothing wakes a suspended session but the button.
berth("session", "suspend", id);
for (const url of [`/sessions/${id}/preview`, vite, `/sessions/${id}/files`]) {
  await page.goto(url);
  await page.see("The session is suspended");
}
assert.equal(berth("session", "show", id).state, "suspended");
await page.press("Resume");
await page.see("Showing the first 1.0 MiB");
assert.deepEqual(page.faults, []);
await page.goto(vite);
await heading(page, "Nothing listens on port 5173");
await browser.close();
