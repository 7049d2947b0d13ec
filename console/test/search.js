// Used by the benchmark. It fills the servers whose data folders are home/10000 and home/100 with
// that many sessions. Then, for each line such as "100 rare" on stdin, it searches that server and
// prints how many milliseconds pass until the results are shown.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { launch, newPage } from "./browser.js";

/** What to type, and whether it is found. The absent word is made of common parts. */
const SEARCHES = { common: ["test", true], rare: ["walrus", true], absent: ["testlogin", false] };

const PARTS = "login test cache re fix order ing ed queue page un user sync port log in data ment"
  .concat(" parse tion build er ошиб ка стра ница 登录 页面 form route token al ly hook de state")
  .split(" ");

let seed = 1;
const pick = () => PARTS[(seed = (seed * 48271) % 0x7fffffff) % PARTS.length];
const words = (count) => Array.from({ length: count }, () => pick() + pick()).join(" ");

/** The rare word is in the oldest session, which a scan would reach last. */
const promptOf = (index) =>
  `${words(6)}\n${words(80)} test ${index === 0 ? "walrus" : ""}`.replace(/testlog/g, "log");

async function open(browser, count) {
  const { url, token } = JSON.parse(readFileSync(`home/${count}/client.json`, "utf8"));
  const call = async (path, body) => {
    const headers = { authorization: `Bearer ${token}`, "content-type": "application/json" };
    const method = body ? "POST" : "GET";
    const response = await fetch(url + path, { method, headers, body: JSON.stringify(body) });
    assert.ok(response.ok, await response.text());
  };
  for (let index = 0; index < count; index++) {
    await call("/v1/sessions", { prompt: promptOf(index), agent: "shell" });
    // A search first brings the index up to date.
    if (index % 100 === 99) await call("/v1/sessions?search=test&limit=1");
  }
  const env = { ...process.env, BERTH_URL: url, BERTH_TOKEN: token };
  const link = JSON.parse(execFileSync("./berth", ["--output-format", "json", "open"], { env }));
  const page = await newPage(browser);
  await page.goto(link.url);
  await page.locator("#main").waitFor();
  return { page, url };
}

/** Runs in the page. */
const timeUntilShown = (word) =>
  void (window.shown = new Promise((resolve) => {
    let start;
    addEventListener("input", (event) => (start = event.timeStamp), { capture: true });
    const look = () =>
      document.querySelector(`[data-results-for="${word}"]`) &&
      requestAnimationFrame(() => resolve(performance.now() - start));
    new MutationObserver(look).observe(document, { attributes: true, subtree: true });
  }));

const browser = await launch();
const servers = { 10000: await open(browser, 10_000), 100: await open(browser, 100) };
for await (const line of createInterface({ input: process.stdin })) {
  const [count, kind] = line.split(" ");
  const [{ page, url }, [word, isFound]] = [servers[count], SEARCHES[kind]];
  // A new page has no results in its cache.
  await page.goto(`${url}/sessions`);
  await page.locator("[data-session]").first().waitFor();
  await page.locator(".live-row").first().waitFor();
  await page.evaluate(timeUntilShown, word);
  await page.enter("Search sessions", word);
  const elapsed = await page.evaluate(() => window.shown);
  assert.equal((await page.locator("[data-session]").count()) > 0, isFound);
  await page.goto("about:blank");
  console.log(elapsed);
}
await browser.close();
