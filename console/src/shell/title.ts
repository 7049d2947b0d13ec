// The tab's title.
import { useEffect } from "react";

export function useTitle(title: string) {
  useEffect(() => void (document.title = `${title} · berth`), [title]);
}
