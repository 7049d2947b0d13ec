import { Dialog as Base } from "@base-ui/react/dialog";
import { X } from "lucide-react";
import type { ReactNode } from "react";
import { Button } from "./button";

interface Props {
  title: string;
  isOpen: boolean;
  onClose: () => void;
  wide?: boolean;
  children: ReactNode;
}

/** A modal dialog. Its first control gets the focus. */
export function Dialog({ title, isOpen, onClose, wide, children }: Props) {
  return (
    // A click outside does not close it: that may be the second click of a double click.
    <Base.Root open={isOpen} onOpenChange={(open) => open || onClose()} disablePointerDismissal>
      <Base.Portal>
        <Base.Backdrop className="backdrop" />
        <Base.Popup className={wide ? "dialog wide" : "dialog"}>
          <Base.Title>{title}</Base.Title>
          {children}
          <Base.Close render={<Button className="close" kind="ghost" icon={X} label="Close" />} />
        </Base.Popup>
      </Base.Portal>
    </Base.Root>
  );
}
