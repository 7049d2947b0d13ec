// Sizes, durations and numbers as people write them. Parsing what is shown gives the same value.

const SIZE_UNITS = ["K", "M", "G", "T", "P"].flatMap((prefix, index) => [
  { name: `${prefix}B`, bytes: 1000 ** (index + 1) },
  { name: `${prefix}iB`, bytes: 1024 ** (index + 1) },
]);

/** The shortest exact spelling, such as "1500 MB", "1.5 GiB" or "16 GiB". */
export function formatSize(bytes: number): string {
  const spellings = SIZE_UNITS.toReversed()
    .filter((unit) => bytes >= unit.bytes && (BigInt(bytes) * 100n) % BigInt(unit.bytes) === 0n)
    // 1500 MB is what people write, and 1.5 GB is easily misread as 1.5 GiB.
    .filter((unit) => unit.name.includes("i") || bytes % unit.bytes === 0)
    .map((unit) => ({ number: String(bytes / unit.bytes), unit: unit.name }))
    .sort((one, other) => one.number.length - other.number.length);
  return spellings[0] ? `${spellings[0].number} ${spellings[0].unit}` : `${bytes} B`;
}

/** Reads what `--memory` does: GB and G are 1000³ bytes, and GiB and Gi are 1024³. */
export function parseSize(text: string): number {
  const [, number, prefix = ""] =
    /^(\d+\.?\d*|\.\d+)\s*(?:([kmgtp]i?)b?|b)$/i.exec(text.trim()) ?? [];
  const unit = SIZE_UNITS.find(({ name }) => name.toLowerCase() === `${prefix.toLowerCase()}b`);
  const bytes = Math.round(Number(number) * (unit?.bytes ?? 1));
  if (Number.isSafeInteger(bytes)) return bytes;
  throw new Error("Give a size with its unit, such as 512 MiB or 4 GiB.");
}

const DURATION_UNITS = [
  { name: "w", seconds: 604_800, pattern: /^(w|wks?|weeks?)$/ },
  { name: "d", seconds: 86_400, pattern: /^(d|days?)$/ },
  { name: "h", seconds: 3600, pattern: /^(h|hrs?|hours?)$/ },
  { name: "m", seconds: 60, pattern: /^(m|mins?|minutes?)$/ },
  { name: "s", seconds: 1, pattern: /^(s|secs?|seconds?)$/ },
];

/** Such as "1h 30m". */
export function formatDuration(seconds: number): string {
  const parts = DURATION_UNITS.slice(1).flatMap((unit) => {
    const count = Math.floor(seconds / unit.seconds);
    seconds -= count * unit.seconds;
    return count > 0 ? `${count}${unit.name}` : [];
  });
  return parts.join(" ") || "0s";
}

/** Returns whole seconds. A number needs its unit, since "30" could mean seconds or minutes. */
export function parseDuration(text: string): number {
  let total = 0;
  const part = /(\d+\.?\d*|\.\d+)\s*([a-z]+)[\s,]*/g;
  const rest = text
    .trim()
    .toLowerCase()
    .replace(part, (_, number: string, name: string) => {
      const unit = DURATION_UNITS.find(({ pattern }) => pattern.test(name));
      total += Number(number) * (unit?.seconds ?? NaN);
      return "";
    });
  const seconds = Math.ceil(Number(total.toFixed(6)));
  if (text.trim() && !rest && Number.isSafeInteger(seconds)) return seconds;
  throw new Error("Give a time with its unit, such as 90s, 30m or 1h 30m.");
}

export function parseNumber(text: string): number {
  if (/^(\d+\.?\d*|\.\d+)$/.test(text.trim()) && Number.isFinite(Number(text))) return Number(text);
  throw new Error("Give a number, such as 2 or 0.5.");
}

export function parseWholeNumber(text: string): number {
  if (/^\d+$/.test(text.trim()) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new Error("Give a whole number, such as 5.");
}

export function parseDollars(text: string): number {
  const amount = text.trim().replace(/^\$\s*/, "");
  if (/^((\d+|\d{1,3}(,\d{3})+)\.?\d*|\.\d+)$/.test(amount) && !/,\d{4}/.test(amount)) {
    return Number(amount.replaceAll(",", ""));
  }
  throw new Error("Give an amount in dollars, such as 25 or 2.50.");
}
