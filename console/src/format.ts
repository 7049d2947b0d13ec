// Formats values for display, and parses them from form fields.

const relative = new Intl.RelativeTimeFormat("en", { numeric: "auto" });

/** Such as "5 minutes ago" or "in 2 days". */
export function age(time: string): string {
  const minutes = (Date.parse(time) - Date.now()) / 60_000;
  if (Math.abs(minutes) < 1) return "just now";
  if (Math.abs(minutes) < 60) return relative.format(Math.trunc(minutes), "minute");
  if (Math.abs(minutes) < 2880) return relative.format(Math.trunc(minutes / 60), "hour");
  return relative.format(Math.trunc(minutes / 1440), "day");
}

export function dateTime(time: string, timeZone?: string): string {
  const day = { weekday: "short", year: "numeric", month: "short", day: "numeric" } as const;
  return new Date(time).toLocaleString(undefined, {
    ...day,
    hour: "2-digit",
    minute: "2-digit",
    timeZone,
    timeZoneName: "short",
  });
}

export function duration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  return ms < 7_200_000 ? `${Math.round(ms / 60_000)} min` : `${(ms / 3_600_000).toFixed(1)} h`;
}

export const GIB = 2 ** 30;
export const size = (bytes: number): string =>
  bytes < 1024
    ? `${Math.round(bytes)} B`
    : bytes < 2 ** 20
      ? `${Math.ceil(bytes / 1024)} KiB`
      : bytes < GIB
        ? `${(bytes / 2 ** 20).toFixed(1)} MiB`
        : `${(bytes / GIB).toFixed(1)} GiB`;
export const cost = (usd: number): string => `$${usd.toFixed(usd > 0 && usd < 0.01 ? 4 : 2)}`;
/** Turns `needs_input` into "needs input". */
export const words = (key: string): string => key.replaceAll("_", " ");
/** Shortens a repository's URL, to `owner/name` if it is on github.com. */
export const repositoryName = (url: string): string =>
  url.replace(/^https?:\/\/(github\.com\/)?|\.git$/g, "");

/** Removes terminal escape codes, such as colours. */
// eslint-disable-next-line no-control-regex
export const stripAnsi = (text: string): string => text.replace(/\x1b\[[0-9;?]*[A-Za-z]/g, "");

/** The lines that are not blank, trimmed. */
export const lines = (text: string): string[] =>
  text
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);

/** Parses a number field in which an empty value means no limit. */
export const parseLimit = (text: string): number | null => (text ? Number(text) : null);
