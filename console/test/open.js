// Used by the benchmark. For each session id on stdin, opens the session and prints how many
// milliseconds pass until its last reply is shown.
import { createInterface } from "node:readline";
import { launch, signedInPage } from "./browser.js";

const browser = await launch();
const page = await signedInPage(browser);
await page.addInitScript(() => {
  window.shown = new Promise((resolve) => {
    const look = () =>
      document.querySelector(".turn:last-of-type")?.textContent.includes("The end") &&
      requestAnimationFrame(() => resolve(performance.now()));
    new MutationObserver(look).observe(document, { childList: true, subtree: true });
  });
});
for await (const id of createInterface({ input: process.stdin })) {
  await page.goto("about:blank");
  await page.goto(`/sessions/${id}`);
  console.log(await page.evaluate(() => window.shown));
}
await browser.close();
