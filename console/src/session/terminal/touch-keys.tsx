// The keys that a phone's keyboard lacks.
import type { Terminal } from "@xterm/xterm";
import { Button } from "../../ui/button";

const KEYS = { Esc: "\x1b", Tab: "\t", "Ctrl+C": "\x03", "Ctrl+D": "\x04", "Ctrl+R": "\x12" };
const ARROWS = { "←": "D", "↑": "A", "↓": "B", "→": "C" };

export function TouchKeys({ terminal }: { terminal: Terminal }) {
  const arrow = (letter: string) =>
    (terminal.modes.applicationCursorKeysMode ? "\x1bO" : "\x1b[") + letter;
  const key = (name: string, text: () => string) => (
    <Button
      key={name}
      small
      // The terminal keeps the focus, so that the keyboard stays open.
      onMouseDown={(event) => event.preventDefault()}
      onClick={() => terminal.input(text())}
    >
      {name}
    </Button>
  );
  return (
    <div className="terminal-keys" role="group" aria-label="More keys">
      {Object.entries(KEYS).map(([name, text]) => key(name, () => text))}
      {Object.entries(ARROWS).map(([name, letter]) => key(name, () => arrow(letter)))}
    </div>
  );
}
