// The sheet of the keys that work on this page.
import { commands } from "../ui/commands";
import { Dialog } from "../ui/dialog";
import { Keys } from "./key-bindings";
import { overlay } from "./overlay";

/** Keys that fields and forms handle themselves. */
const IN_FIELDS = [
  { title: "Send or save", group: "While typing", keys: "mod+enter" },
  { title: "Leave the field", group: "While typing", keys: "escape" },
];

export function Shortcuts() {
  const bound = [...commands.useValue().filter((command) => command.keys), ...IN_FIELDS];
  return (
    <Dialog title="Keyboard shortcuts" isOpen wide onClose={() => overlay.set(null)}>
      <div className="shortcuts" tabIndex={0} role="group" aria-label="Shortcuts">
        {[...new Set(bound.map((command) => command.group))].map((group) => (
          <section key={group}>
            <h3>{group}</h3>
            <dl>
              {bound
                .filter((command) => command.group === group)
                .map(({ title, keys }) => (
                  <div key={title}>
                    <dt>{title}</dt>
                    <dd>
                      <Keys keys={keys!} />
                    </dd>
                  </div>
                ))}
            </dl>
          </section>
        ))}
      </div>
    </Dialog>
  );
}
