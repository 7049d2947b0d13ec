// Matches key presses to commands. Keys are written as `j`, `shift+v`, `mod+k` or `g>e`, and a
// comma separates alternatives.

type Press = Pick<KeyboardEvent, "key" | "code" | "ctrlKey" | "metaKey" | "altKey" | "shiftKey">;

export const IS_MAC = /Mac|iPhone|iPad/.test(globalThis.navigator?.platform ?? "");

/** The name of a press, in the notation of `Command.keys`. */
export function nameOf(press: Press, isMac = IS_MAC): string {
  // With a Cyrillic or Greek layout, a letter goes by its place on the keyboard.
  const isOtherScript = /^(?!\p{Script=Latin})\p{L}$/u.test(press.key);
  const key = ((isOtherScript && /^Key(.)$/.exec(press.code)?.[1]) || press.key).toLowerCase();
  // Layouts differ in whether a symbol needs Shift, or AltGr, which some report as Ctrl and Alt.
  const isSymbol = /^[^\p{L}\s]$/u.test(key);
  const isMod = isMac ? press.metaKey : press.ctrlKey && !(isSymbol && press.altKey);
  const modifiers = [
    isMod && "mod",
    isMac ? press.ctrlKey && "ctrl" : press.metaKey && "meta",
    !isSymbol && press.altKey && "alt",
    !isSymbol && press.shiftKey && "shift",
  ];
  return [...modifiers.filter(Boolean), key].join("+");
}

const alternatives = (keys = "") => keys.split(/,\s*(?=.)/).filter(Boolean);

/** The first command with these keys, and whether they are the start of a sequence. */
export function match<T extends { keys?: string }>(commands: T[], pressed: string) {
  const has = (test: (keys: string) => boolean) =>
    commands.find((command) => alternatives(command.keys).some(test));
  return {
    command: has((keys) => keys === pressed),
    isPrefix: !!has((keys) => keys.startsWith(`${pressed}>`)),
  };
}

/** The caps of the keys to press, for each step of a sequence. */
export function caps(keys: string, isMac = IS_MAC): string[][] {
  const names: Record<string, string> = { mod: isMac ? "⌘" : "Ctrl", escape: "Esc" };
  const cap = (key: string) => names[key] ?? key.charAt(0).toUpperCase() + key.slice(1);
  return alternatives(keys)[0]!
    .split(">")
    .map((step) => step.split("+").map(cap));
}
