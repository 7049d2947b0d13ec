// Pastes, drops and chooses files for a message, and sees a tool's image.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { inspect, launch, signedInPage } from "./browser.js";

const browser = await launch();
const page = await signedInPage(browser);
const chosen = page.getByRole("list", { name: "Files to send" });
const isUploaded = (name) =>
  chosen.locator("li:not([aria-busy])").getByText(name, { exact: true }).waitFor();
const isShown = (image) => image.evaluate((it) => it.decode().then(() => it.naturalWidth));

/** Sends a paste or a drop of one file to `target`. */
const give = (target, how, name, bytes) =>
  target.evaluate(
    (element, [how, name, bytes]) => {
      const data = new DataTransfer();
      data.items.add(new File([new Uint8Array(bytes)], name));
      const init = { bubbles: true, cancelable: true, clipboardData: data, dataTransfer: data };
      element.dispatchEvent(new (how === "paste" ? ClipboardEvent : DragEvent)(how, init));
    },
    [how, name, [...bytes]],
  );

const task = page.getByLabel("Task", { exact: true });
await task.fill("Why is the button cut off?");
const screenshot = await page.screenshot({ clip: { x: 0, y: 0, width: 640, height: 400 } });
await give(task, "paste", "image.png", screenshot);
await isUploaded("image.png");
await give(task, "drop", "<b>notes<b>.txt", Buffer.from("café"));
await isUploaded("<b>notes<b>.txt");
await inspect(page, "attachments-new-task");
await page.reload();
await isUploaded("image.png");
await page.press("Start");
await page.see("heard: Why is the button cut off?");

const first = page.getByRole("article", { name: "Turn 1" });
assert.equal(await isShown(first.getByRole("img", { name: "image.png" })), 640);
const saved = page.waitForEvent("download");
await first.getByRole("button", { name: "notes" }).click();
assert.equal(readFileSync(await (await saved).path(), "utf8"), "café");

const message = page.getByLabel("Message", { exact: true });
await page
  .locator("[type=file]")
  .setInputFiles({ name: "a.png", mimeType: "", buffer: screenshot });
await isUploaded("a.png");
await inspect(page, "attachments-message");
const command = "cp /workspace/.attachments/*/a.png /tmp/a.png && echo copied";
await message.fill(JSON.stringify({ tool: "Bash", input: { command } }));
await page.press("Send");
await page.see("heard: copied");
await chosen.waitFor({ state: "detached" });
await message.fill(JSON.stringify({ tool: "Read", input: { file_path: "/tmp/a.png" } }));
await page.press("Send");
assert.equal(await isShown(page.getByRole("img", { name: "image-1.png" })), 640);
await inspect(page, "attachments-tool");
await browser.close();
