// Runs commands from the keyboard, and shows their keys.
import { Fragment, useEffect } from "react";
import { commands } from "../ui/commands";
import { runItem } from "../ui/menu";
import { caps, match, nameOf } from "./keys";

const SEQUENCE_MS = 1500;
const TAKES_TEXT = "textarea, select, input:not([type=checkbox], [type=radio], [type=button])";
const OVERLAY = ".dialog, [role=menu], [role=listbox]";

export function useKeyBindings() {
  useEffect(() => {
    let prefix = { keys: "", time: 0 };
    const onKeyDown = (event: KeyboardEvent) => {
      // An editor in a shadow root is not the event's target.
      const target = event.composedPath()[0];
      // A browser that fills in a form sends events with no key.
      if (!(target instanceof Element) || !event.key) return;
      if (event.defaultPrevented || event.isComposing || target.closest(OVERLAY)) return;
      // A dialog takes the focus a moment after it opens.
      if (document.querySelector(".dialog[data-open]")) return;
      const name = nameOf(event);
      const isTyping = target.matches(TAKES_TEXT) || (target as HTMLElement).isContentEditable;
      if (isTyping && !name.startsWith("mod+")) return;
      const isSecond = prefix.keys && event.timeStamp - prefix.time < SEQUENCE_MS;
      const pressed = isSecond ? `${prefix.keys}>${name}` : name;
      const { command, isPrefix } = match(commands.get(), pressed);
      prefix = { keys: isPrefix ? pressed : "", time: event.timeStamp };
      if (!command) return;
      event.preventDefault();
      runItem(command);
    };
    // Escape leaves a field, so that single keys work again.
    const onEscape = ({ key, target, defaultPrevented, isComposing }: KeyboardEvent) => {
      const isField = target instanceof Element && target.matches(TAKES_TEXT);
      if (key !== "Escape" || !isField || defaultPrevented || isComposing) return;
      if (!target.closest(OVERLAY)) target.closest<HTMLElement>("[tabindex='-1']")?.focus();
    };
    addEventListener("keydown", onKeyDown);
    addEventListener("keydown", onEscape);
    return () => {
      removeEventListener("keydown", onKeyDown);
      removeEventListener("keydown", onEscape);
    };
  }, []);
}

export const Keys = ({ keys }: { keys: string }) => (
  <span className="keys">
    {caps(keys).map((step, index) => (
      <Fragment key={index}>
        {index > 0 && "then"}
        {step.map((cap) => (
          <kbd key={cap}>{cap}</kbd>
        ))}
      </Fragment>
    ))}
  </span>
);
