// A text area that grows with its text, and in which Enter submits.
import { type ComponentProps, type KeyboardEvent, useLayoutEffect, useRef } from "react";

interface Props extends Omit<ComponentProps<"textarea">, "onChange" | "onSubmit"> {
  value: string;
  onChange: (text: string) => void;
  onSubmit: () => void;
  onCancel?: () => void;
}

/** A keyboard on a screen has no Shift+Enter, so there Enter breaks the line. */
const hasNoKeyboard = () => matchMedia("(pointer: coarse), (max-width: 48rem)").matches;

export function TextBox({ onChange, onSubmit, onCancel, ...rest }: Props) {
  const element = useRef<HTMLTextAreaElement>(null);
  useLayoutEffect(() => {
    if (CSS.supports("field-sizing", "content")) return;
    const { style } = element.current!;
    style.height = "auto";
    style.height = `${element.current!.scrollHeight}px`;
  }, [rest.value]);
  const onKeyDown = (event: KeyboardEvent) => {
    // Safari ends a composition before the key that ends it, and marks that key with code 229.
    if (event.nativeEvent.isComposing || event.keyCode === 229) return;
    if (event.key === "Escape") onCancel?.();
    const isPlain = !event.shiftKey && !event.altKey && !hasNoKeyboard();
    if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey || isPlain)) return;
    event.preventDefault();
    if (!event.repeat) onSubmit();
  };
  return (
    <textarea
      rows={1}
      {...rest}
      ref={element}
      onChange={(event) => onChange(event.target.value)}
      onKeyDown={onKeyDown}
    />
  );
}
