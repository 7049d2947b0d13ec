// Secrets that the server shows only once. Each stays, with whose it is, until it is dismissed.
import { X } from "lucide-react";
import { useEffect, useRef } from "react";
import { useStored } from "../storage";
import { Button } from "./button";
import { Copy } from "./copy";
import "./shown-once.css";

interface NewSecret {
  /** What it belongs to. A later secret with the same id takes its place. */
  id: string;
  /** Such as "the token of dev@example.com". */
  label: string;
  secret: string;
  advice?: string;
  /** What else must be copied with it, by name. */
  extras?: Record<string, string>;
}

/** The secrets of one place in the console. They are kept only in memory. */
export function useShownOnce(place: string) {
  const [all, set] = useStored<NewSecret[]>(`shown once ${place}`, [], { isSecret: true });
  const without = (id: string) => (old: NewSecret[]) => old.filter((other) => other.id !== id);
  return {
    all,
    show: (secret: NewSecret) => set((old) => [secret, ...without(secret.id)(old)]),
    hide: (id: string) => set(without(id)),
  };
}

function Notice({ entry, dismiss }: { entry: NewSecret; dismiss: () => void }) {
  const { label, secret, advice, extras = {} } = entry;
  const element = useRef<HTMLDivElement>(null);
  useEffect(() => void element.current?.scrollIntoView({ block: "nearest" }), []);
  return (
    <div className="shown-once" role="status" ref={element}>
      <p>
        <strong>Copy {label}.</strong> It is not shown again. {advice}
      </p>
      <Button kind="ghost" small icon={X} label={`Dismiss ${label}`} onClick={dismiss} />
      <Copy text={secret} label={label} />
      {Object.entries(extras).map(([name, text]) => (
        <div key={name}>
          <small>{name}</small>
          <Copy text={text} label={name} />
        </div>
      ))}
    </div>
  );
}

export function ShownOnce({ secrets }: { secrets: ReturnType<typeof useShownOnce> }) {
  return secrets.all.map((entry) => (
    <Notice key={entry.secret} entry={entry} dismiss={() => secrets.hide(entry.id)} />
  ));
}
