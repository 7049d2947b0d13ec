// Helpers for the browser tests: starting Chromium, and the checks that apply to every page.
// tests/e2e/console.rs runs the tests.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { existsSync } from "node:fs";
import { basename, join } from "node:path";
import axe from "axe-core";
import { chromium } from "playwright-core";

export const SERVER = "http://127.0.0.1:7000";
const SIZES = { desktop: { width: 1440, height: 900 }, phone: { width: 390, height: 780 } };

export const berth = (...words) =>
  JSON.parse(execFileSync("./berth", ["--output-format", "json", ...words], { encoding: "utf8" }));

export async function launch() {
  const executablePath = process.env.PATH.split(":")
    .map((folder) => `${folder}/chromium`)
    .find(existsSync);
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}

/** Takes the bundle from a folder and not from the server, so that no Rust has to be built. */
function serveBundle(context) {
  const file = (url) => join(process.env.BERTH_CONSOLE_DIST, basename(new URL(url).pathname));
  return context.route("http://{127.0.0.1,localhost}:7000/assets/*", (route) =>
    route.fulfill({ path: file(route.request().url()) }),
  );
}

/**
 * Opens a page with no cookies. `page.faults` collects script errors, violations of the content
 * security policy, and requests to other origins.
 */
export async function newPage(browser) {
  const page = await (
    await browser.newContext({ viewport: SIZES.desktop, baseURL: SERVER, reducedMotion: "reduce" })
  ).newPage();
  if (process.env.BERTH_CONSOLE_DIST) await serveBundle(page.context());
  const isOurs = () => page.url().startsWith(SERVER);
  page.faults = [];
  page.setDefaultTimeout(90_000);
  page.on("pageerror", (error) => page.faults.push(error.stack));
  page.on(
    "console",
    (message) =>
      /Content Security|Trusted/.test(message.text()) && page.faults.push(message.text()),
  );
  page.on("dialog", (dialog) => {
    page.faults.push(dialog.message());
    dialog.dismiss();
  });
  page.on(
    "request",
    (request) =>
      isOurs() &&
      !request.isNavigationRequest() &&
      !request
        .url()
        .replace(/^blob:/, "")
        .startsWith(SERVER) &&
      page.faults.push(request.url()),
  );
  process.on("uncaughtException", async (error) => {
    console.error(
      error,
      page.faults,
      await page
        .locator("body")
        .innerText()
        .catch(() => ""),
    );
    process.exit(1);
  });
  page.press = (name) => page.getByRole("button", { name, exact: true }).click();
  page.go = (name) => page.getByRole("link", { name, exact: true }).click();
  page.enter = (label, text) => page.getByLabel(label, { exact: true }).fill(text);
  /** Replaces the text of a code editor. */
  page.edit = async (label, text) => {
    await page.getByLabel(label, { exact: true }).press("Control+a");
    await page.keyboard.insertText(text);
  };
  page.see = (text) => page.getByText(text).first().waitFor();
  page.confirm = async (name) => {
    await page.getByRole("alertdialog").getByRole("button", { name, exact: true }).click();
    await page.getByRole("alertdialog").waitFor({ state: "detached" });
  };
  page.choose = async (menu, name) => {
    await page.press(menu);
    await page.getByRole("menuitem", { name, exact: true }).click();
  };
  return page;
}

/** Opens a page that is signed in as the user of `berth`. */
export async function signedInPage(browser) {
  const page = await newPage(browser);
  await page.goto(berth("open").url);
  await page.locator("#main").waitFor();
  return page;
}

/**
 * Checks accessibility and overflow at phone width in the dark theme, and at desktop width in the
 * light theme. If BERTH_SCREENSHOTS names a directory, saves a screenshot of each there.
 */
export async function inspect(page, name) {
  await page.getByText("Loading…").first().waitFor({ state: "detached" });
  for (const [size, colorScheme] of [
    ["phone", "dark"],
    ["desktop", "light"],
  ]) {
    await page.setViewportSize(SIZES[size]);
    await page.emulateMedia({ colorScheme });
    await page.evaluate(() => new Promise((done) => requestAnimationFrame(() => setTimeout(done))));
    await page.evaluate(`window.axe || (() => { ${axe.source} })()`);
    const { violations } = await page.evaluate(() => axe.run());
    const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
    if (process.env.BERTH_SCREENSHOTS) {
      await page.screenshot({ path: `${process.env.BERTH_SCREENSHOTS}/${name}-${size}.png` });
    }
    assert.deepEqual(
      serious.map(({ id, nodes }) => [name, size, id, nodes[0].html, nodes[0].failureSummary]),
      [],
    );
    assert.ok(
      await page.evaluate(() =>
        [...document.querySelectorAll("html, main, .page")].every(
          (element) => element.scrollWidth <= element.clientWidth,
        ),
      ),
      `${name} is wider than a ${size}`,
    );
  }
  assert.deepEqual(page.faults, []);
}

export async function signInAs(page, account) {
  await page.go("Sign in with your company account");
  await page.locator("[name=login]").fill(account);
  await page.locator("[name=password]").fill("any");
  await page.press("Sign-in");
  await page.press("Continue");
}
