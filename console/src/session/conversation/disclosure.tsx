// One quiet line that unfolds.
import { ChevronRight, type LucideIcon } from "lucide-react";
import { type ReactNode, useState } from "react";

interface Props {
  icon: LucideIcon;
  title: ReactNode;
  /** What the title is about, such as a file. It is cut to fit the line. */
  subject?: ReactNode;
  aside?: ReactNode;
  /** Whether it is unfolded until the user chooses. */
  isOpen?: boolean;
  /** They are rendered only while it is unfolded. */
  children: ReactNode;
}

export function Disclosure({ icon: Icon, title, subject, aside, children, ...props }: Props) {
  const [chosen, setChosen] = useState<boolean>();
  const isOpen = chosen ?? props.isOpen ?? false;
  return (
    <div className="fold">
      <button
        type="button"
        className="fold-line"
        aria-expanded={isOpen}
        onClick={() => setChosen(!isOpen)}
      >
        <Icon aria-hidden />
        <span className="fold-title">{title}</span>{" "}
        {subject && <span className="truncate">{subject}</span>} {aside}
        <ChevronRight className="fold-arrow" aria-hidden />
      </button>
      {isOpen && <div className="fold-body">{children}</div>}
    </div>
  );
}
