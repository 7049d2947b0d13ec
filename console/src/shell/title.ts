// The tab's title: the page's name, after the number of sessions that need the user.
import { useEffect } from "react";

const current = { name: "", waiting: 0 };

function update(change: Partial<typeof current>) {
  const { name, waiting } = Object.assign(current, change);
  document.title = `${waiting ? `(${waiting}) ` : ""}${name ? `${name} · ` : ""}berth`;
}

export function useTitle(name: string) {
  useEffect(() => update({ name }), [name]);
}

export function useWaitingInTitle(waiting: number) {
  useEffect(() => {
    update({ waiting });
    return () => update({ waiting: 0 });
  }, [waiting]);
}
