// Paths in a sandbox, and what a file's bytes are.

/** The API writes a byte that is not UTF-8 as U+0000 and two digits. */
// eslint-disable-next-line no-control-regex
export const readable = (path: string) => path.replace(/\0..|[\x01-\x1f\u202a-\u202e]/g, "\ufffd");

export const join = (folder: string, name: string) => `${folder.replace(/\/$/, "")}/${name}`;
export const nameOf = (path: string) => path.slice(path.lastIndexOf("/") + 1);
export const parentOf = (path: string) => path.slice(0, path.lastIndexOf("/")) || "/";

/** An absolute path, after each of the folders above it. */
export function ancestry(path: string): string[] {
  const names = path.split("/").filter(Boolean);
  return ["/", ...names.map((_, index) => `/${names.slice(0, index + 1).join("/")}`)];
}

const IMAGE_TYPES = new Map([
  ...["png", "jpeg", "gif", "webp", "avif", "bmp"].map((it) => [it, `image/${it}`] as const),
  ["jpg", "image/jpeg"],
  ["ico", "image/x-icon"],
  ["svg", "image/svg+xml"],
]);

export const imageType = (path: string) =>
  IMAGE_TYPES.get(/\.(\w+)$/.exec(path)?.[1]?.toLowerCase() ?? "");

/** The text in `bytes`, which may end in the middle of a character. Undefined if they are binary. */
export function decode(bytes: Uint8Array): string | undefined {
  const utf16 = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()];
  if (!utf16 && bytes.subarray(0, 8000).includes(0)) return undefined;
  let text;
  try {
    text = new TextDecoder(utf16 ?? "utf-8", { fatal: !utf16 }).decode(bytes, { stream: true });
  } catch {
    text = new TextDecoder("windows-1252").decode(bytes);
  }
  return text.replaceAll("\r\n", "\n").replace(/\n$/, "");
}
