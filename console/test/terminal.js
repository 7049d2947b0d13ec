// The terminal pane: waking, typing, colours under the content security policy, resizing,
// reconnecting, several shells and the way out by keyboard.
import assert from "node:assert/strict";
import { berth, inspect, launch, signedInPage } from "./browser.js";

const id = berth("run", "--agent", "shell", "true").session_id;
berth("session", "suspend", id);
const browser = await launch();
const page = await signedInPage(browser);
// Keeps the page's WebSockets, so that the test can cut one.
await page.addInitScript(() => {
  const sockets = (globalThis.sockets = []);
  globalThis.WebSocket = class extends WebSocket {
    constructor(...given) {
      super(...given);
      sockets.push(this);
    }
  };
});
const rows = page.locator(".xterm-rows");
const shows = (text) => rows.filter({ hasText: text }).waitFor();
const enter = (line) => page.keyboard.insertText(line).then(() => page.keyboard.press("Enter"));
const isIn = (number) =>
  page.getByRole("button", { name: `Shell ${number}`, pressed: true }).waitFor();

await page.goto(`/sessions/${id}/terminal`);
await page.see("Opening a shell wakes it.");
await inspect(page, "terminal-suspended");
assert.equal(berth("session", "show", id).state, "suspended");

await page.press("Open a shell");
await shows("#");
await enter(
  String.raw`name=one; ls --color /; printf '\e[38;2;150;0;0m%s\e[m \e[32m%s\e[m\n' {exact,named}-é`,
);
await shows("named-é");
const colour = (text) =>
  rows
    .locator("span", { hasText: text })
    .last()
    .evaluate((span) => getComputedStyle(span).color);
assert.equal(await colour("exact-"), "rgb(150, 0, 0)");
assert.equal(await colour("named-"), "rgb(20, 99, 58)");

await enter(
  `old=$(stty size); echo waiting-$name; while [[ $(stty size) = $old ]]; do sleep 0.1; done; echo rows-$(stty size)`,
);
await shows("waiting-one");
await page.setViewportSize({ width: 1440, height: 600 });
await shows(/rows-\d/);
await shows(`rows-${await rows.locator("> div").count()} `);

// More output than the shell sends unacknowledged, and a cut in the middle of it.
await enter("seq -f n%g 30000; echo counted-$name");
await shows(/n\d/);
await page.evaluate(() => globalThis.sockets.splice(0).forEach((socket) => socket.close()));
await page.waitForFunction(() => globalThis.sockets.length > 0);
await shows("counted-one");
await page.getByText("Reconnecting…").waitFor({ state: "detached" });

await enter(
  String.raw`printf '\e[?1049h\e[5;5Hfull-%s' screen; read; printf '\e[?1049l'; ls --color /`,
);
await shows("full-screen");
await page.reload();
await shows("full-screen");
// Choosing the pane gives the terminal the keys, which would otherwise be shortcuts.
await page.go("Network");
await page.go("Terminal");
await page.locator(".xterm textarea:focus").waitFor({ state: "attached" });
await shows("full-screen");
await page.keyboard.press("Enter");
await shows("counted-one");
await inspect(page, "terminal");

await page.locator(".xterm").click();
await page.keyboard.press("Control+m");
await page.keyboard.press("Enter");
await isIn(2);
await shows("#");
await enter("exit 3");
await page.see("The shell ended with status 3.");
await page.press("Shell 1");
await isIn(1);
await page.press("End this shell");
await page.confirm("End shell");
await page.see(/The shell ended with status 1\d\d/);
assert.deepEqual(berth("shell", id, "--list"), []);
assert.deepEqual(page.faults, []);
await browser.close();
