// Buttons.
import type { LucideIcon } from "lucide-react";
import type { ComponentProps } from "react";
import { useAction } from "./action";
import { type Confirmation, confirm } from "./confirm";
import { showError } from "./toast";

export interface ButtonProps extends ComponentProps<"button"> {
  kind?: "primary" | "danger" | "ghost";
  small?: boolean;
  icon?: LucideIcon;
  /** The name for screen readers, and the tooltip. A button with only an icon needs it. */
  label?: string;
}

export function Button({ kind, small, icon: Icon, label, children, ...rest }: ButtonProps) {
  const classes = ["button", kind, small && "small", !children && "icon-only", rest.className];
  return (
    <button
      type="button"
      aria-label={label}
      title={label}
      {...rest}
      className={classes.filter(Boolean).join(" ")}
    >
      {Icon && <Icon aria-hidden />}
      {children}
    </button>
  );
}

interface ActionProps extends Omit<ButtonProps, "onClick"> {
  run: () => unknown;
  /** What to ask first. Anything that cannot be undone needs this. */
  confirmation?: Confirmation;
}

/** A button for a request. It shows its progress, and a failure as a toast. */
export function ActionButton({ run, confirmation, ...rest }: ActionProps) {
  const action = useAction();
  const perform = async () => {
    if (!confirmation || (await confirm(confirmation))) await run();
  };
  return (
    <Button
      {...rest}
      aria-busy={action.isBusy}
      // By the second click of a double click, the button may apply to the next turn or row.
      onClick={(event) => event.detail < 2 && action.run(() => perform().catch(showError))}
    />
  );
}
