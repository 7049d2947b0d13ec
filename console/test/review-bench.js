// Used by the benchmark. Each line of stdin is `type` or `scroll`, and a session's id. It prints
// how many milliseconds pass until the next frame has been painted.
import { createInterface } from "node:readline";
import { launch, signedInPage } from "./browser.js";

const browser = await launch();
const pages = new Map();

/** Opens the whole diff, with a comment halfway down. */
async function open(id) {
  const page = await signedInPage(browser);
  await page.goto(`/sessions/${id}/changes`);
  const diff = page.getByRole("group", { name: "Diff", exact: true });
  const unfold = diff.getByRole("button", { name: /^Show [\d,]+ changed lines$/ });
  await unfold.or(diff.locator(".review-cell")).first().waitFor();
  if (await unfold.count()) await unfold.click();
  await diff.locator(".review-cell").first().waitFor();
  await diff.evaluate(async (list) => {
    list.scrollTop = (list.scrollHeight - list.clientHeight) / 2;
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    // A task that is queued from a frame's callback runs once that frame is painted.
    window.painted = (start) =>
      new Promise((done) =>
        requestAnimationFrame(() => setTimeout(() => done(performance.now() - start))),
      );
    addEventListener("keydown", (event) => (window.typed = window.painted(event.timeStamp)), true);
  });
  await diff.locator("button.review-numbers").nth(20).click();
  await diff.locator("textarea:focus").waitFor();
  return page;
}

for await (const line of createInterface({ input: process.stdin })) {
  const [action, id] = line.split(" ");
  if (!pages.has(id)) pages.set(id, await open(id));
  const page = pages.get(id);
  if (action === "type") {
    await page.keyboard.press("x");
    console.log(await page.evaluate(() => window.typed));
  } else {
    const scroll = (list) => {
      list.scrollTop += list.clientHeight;
      return window.painted(performance.now());
    };
    console.log(await page.locator(".review-list").evaluate(scroll));
  }
}
await browser.close();
