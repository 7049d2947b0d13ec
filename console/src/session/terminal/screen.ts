// An xterm.js terminal that fills an element, in the console's font and theme.
import { FitAddon } from "@xterm/addon-fit";
import { type ITheme, Terminal } from "@xterm/xterm";
import "@xterm/xterm/css/xterm.css";
import { IS_MAC } from "../../shell/keys";
import "./adopted-style";

const FONT_SIZE = 13;

/** The variable of theme.css for each of the terminal's colours. */
const COLOURS = {
  background: "page",
  foreground: "text",
  cursor: "accent",
  cursorAccent: "page",
  selectionBackground: "edge",
  red: "bad",
  green: "good",
  yellow: "warn",
  blue: "syntax-name",
  magenta: "syntax-keyword",
  cyan: "syntax-type",
  brightBlack: "muted",
  brightRed: "bad",
  brightGreen: "syntax-string",
  brightYellow: "syntax-number",
  brightBlue: "busy",
  brightMagenta: "syntax-keyword",
  brightCyan: "accent",
} satisfies ITheme;

/** xterm.js needs plain colours, so the browser is asked what each variable is in this theme. */
function currentTheme(): ITheme {
  const probe = document.body.appendChild(document.createElement("span"));
  const colours = Object.entries(COLOURS).map(([name, variable]) => {
    probe.style.color = `var(--${variable})`;
    return [name, getComputedStyle(probe).color];
  });
  probe.remove();
  return Object.fromEntries(colours);
}

const fontFamily = () => getComputedStyle(document.documentElement).getPropertyValue("--mono");

/** A terminal measures its font once, so the font must be there first. A fallback will do too. */
export const loadFont = () => document.fonts.load(`${FONT_SIZE}px ${fontFamily()}`).catch(() => []);

/** Returns the terminal, which lives until `signal` aborts. Ctrl+M calls `leave`. */
export function openScreen(element: HTMLElement, leave: () => void, signal: AbortSignal) {
  const terminal = new Terminal({
    fontFamily: fontFamily(),
    fontSize: FONT_SIZE,
    lineHeight: 1.15,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    theme: currentTheme(),
    // A sandbox chooses both a link's text and its target, so only a web address is opened, and
    // only on purpose.
    linkHandler: {
      activate: (event, url) => {
        if (event.ctrlKey || event.metaKey) open(url, "_blank", "noopener,noreferrer");
      },
      hover: (_, url) => (element.title = `${IS_MAC ? "⌘" : "Ctrl"}-click to open ${url}`),
      leave: () => element.removeAttribute("title"),
    },
  });
  const fit = new FitAddon();
  terminal.loadAddon(fit);
  terminal.open(element);
  terminal.textarea?.setAttribute("aria-label", "Terminal. Press Control+M to leave it.");

  // Returning false leaves a key to the browser.
  terminal.attachCustomKeyEventHandler((event) => {
    if (!event.ctrlKey || event.altKey || event.metaKey || event.type !== "keydown") return true;
    const key = event.key.toLowerCase();
    if (key === "m") {
      event.preventDefault();
      leave();
      return false;
    }
    if (IS_MAC) return true;
    if (key === "c" && terminal.hasSelection()) {
      // The next Ctrl+C interrupts again.
      setTimeout(() => terminal.clearSelection());
      return false;
    }
    return key !== "v";
  });

  // A hidden pane has no size, and must not shrink the shell.
  const resize = () => element.clientWidth > 0 && element.clientHeight > 0 && fit.fit();
  const sizes = new ResizeObserver(resize);
  sizes.observe(element);
  resize();

  const recolour = () => (terminal.options.theme = currentTheme());
  const themes = new MutationObserver(recolour);
  themes.observe(document.documentElement, { attributeFilter: ["data-theme"] });
  const darkness = matchMedia("(prefers-color-scheme: dark)");
  darkness.addEventListener("change", recolour);

  signal.addEventListener("abort", () => {
    darkness.removeEventListener("change", recolour);
    sizes.disconnect();
    themes.disconnect();
    terminal.dispose();
  });
  return terminal;
}
