import { Menu as Base } from "@base-ui/react/menu";
import { Ellipsis, type LucideIcon } from "lucide-react";
import type { ReactElement } from "react";
import { Button } from "./button";
import { type Confirmation, confirm } from "./confirm";
import { showError } from "./toast";

export interface MenuItem {
  title: string;
  icon?: LucideIcon;
  run: () => unknown;
  confirmation?: Confirmation;
  danger?: boolean;
}

interface Props {
  /** The name of the default trigger, which is a button with three dots. */
  label?: string;
  trigger?: ReactElement;
  /** A falsy entry is left out. */
  items: (MenuItem | "separator" | false | null | undefined)[];
}

/** Asks first if the item says so, runs it, and shows a failure as a toast. */
export async function runItem({ run, confirmation }: Pick<MenuItem, "run" | "confirmation">) {
  try {
    if (!confirmation || (await confirm(confirmation))) await run();
  } catch (error) {
    showError(error as Error);
  }
}

function Item({ item }: { item: MenuItem }) {
  return (
    <Base.Item
      className={item.danger ? "menu-item danger" : "menu-item"}
      onClick={(event) => event.detail < 2 && runItem(item)}
    >
      {item.icon && <item.icon aria-hidden />}
      {item.title}
    </Base.Item>
  );
}

export function Menu({ label, trigger, items }: Props) {
  return (
    <Base.Root>
      <Base.Trigger render={trigger ?? <Button kind="ghost" icon={Ellipsis} label={label} />} />
      <Base.Portal>
        <Base.Positioner className="positioner" align="end" sideOffset={4}>
          <Base.Popup className="popup">
            {items.map((item, index) =>
              item === "separator" ? (
                <Base.Separator key={index} className="menu-separator" />
              ) : (
                item && <Item key={item.title} item={item} />
              ),
            )}
          </Base.Popup>
        </Base.Positioner>
      </Base.Portal>
    </Base.Root>
  );
}
