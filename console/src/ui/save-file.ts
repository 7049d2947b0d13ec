/** Has the browser save `content`. Its URL can never be opened as a page of the console's origin. */
export function saveFile(content: Blob, name: string) {
  const href = URL.createObjectURL(new Blob([content], { type: "application/octet-stream" }));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
