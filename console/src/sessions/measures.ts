// What the lists of sessions share to stay dense.

/** In pixels. Rows have fixed heights, so a list of any length can return to an exact place. */
export const rem = (count: number) =>
  count * parseFloat(getComputedStyle(document.documentElement).fontSize);

/** Such as "5m" or "3d". */
export function shortAge(time: string, now: number): string {
  const minutes = Math.floor((now - Date.parse(time)) / 60_000);
  if (minutes < 1) return "now";
  if (minutes < 60) return `${minutes}m`;
  return minutes < 1440 ? `${Math.floor(minutes / 60)}h` : `${Math.floor(minutes / 1440)}d`;
}
