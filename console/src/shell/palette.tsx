// The command palette.
import { Autocomplete } from "@base-ui/react/autocomplete";
import { Dialog } from "@base-ui/react/dialog";
import { Search, X } from "lucide-react";
import { useState } from "react";
import { flushSync } from "react-dom";
import { Button } from "../ui/button";
import { ErrorMessage } from "../ui/error";
import { runItem } from "../ui/menu";
import { Keys } from "./key-bindings";
import { drawer } from "./layout";
import { overlay } from "./overlay";
import { type Item, type ItemGroup, usePaletteItems } from "./palette-items";
import "./palette.css";

export function Palette() {
  const [query, setQuery] = useState("");
  const [opener] = useState(() => document.activeElement as HTMLElement | null);
  const { groups, error } = usePaletteItems(query);
  // The focus goes back before the item runs, since the item may move it on.
  const close = () => {
    flushSync(() => overlay.set(null));
    opener?.focus();
  };
  const choose = (item: Item) => {
    close();
    flushSync(() => drawer.set(false));
    runItem(item);
  };
  return (
    <Dialog.Root open onOpenChange={close}>
      <Dialog.Portal>
        <Dialog.Backdrop className="backdrop" />
        <Dialog.Popup className="dialog palette" aria-label="Command palette" finalFocus={false}>
          <Autocomplete.Root
            open
            inline
            mode="none"
            items={groups}
            value={query}
            onValueChange={(text, { reason }) => reason !== "item-press" && setQuery(text)}
            autoHighlight="always"
            keepHighlight
          >
            <div className="palette-input">
              <Search aria-hidden />
              <Autocomplete.Input
                aria-label="Search or run a command"
                placeholder="Search sessions, or run a command…"
                autoFocus
              />
              <Dialog.Close render={<Button kind="ghost" icon={X} label="Close" />} />
            </div>
            <ErrorMessage error={error} />
            <Autocomplete.List className="palette-list" aria-label="Results">
              {(group: ItemGroup) => (
                <Autocomplete.Group key={group.value} items={group.items}>
                  <Autocomplete.GroupLabel className="palette-group">
                    {group.value}
                  </Autocomplete.GroupLabel>
                  <Autocomplete.Collection>
                    {(item: Item) => (
                      <Autocomplete.Item
                        key={item.value}
                        value={item}
                        className="menu-item"
                        onClick={() => choose(item)}
                      >
                        {item.icon}
                        <span className="truncate palette-title">{item.title}</span>
                        <span className="truncate palette-detail">{item.detail}</span>
                        {item.keys && <Keys keys={item.keys} />}
                      </Autocomplete.Item>
                    )}
                  </Autocomplete.Collection>
                </Autocomplete.Group>
              )}
            </Autocomplete.List>
          </Autocomplete.Root>
        </Dialog.Popup>
      </Dialog.Portal>
    </Dialog.Root>
  );
}
