// Times as a clock in a chosen zone shows them, such as `2030-01-31T09:00`.

const DAY_MS = 86_400_000;

/** The zone, or UTC while its name is half typed. */
export function knownZone(name: string): string {
  try {
    return new Intl.DateTimeFormat("en", { timeZone: name.trim() }).resolvedOptions().timeZone;
  } catch {
    return "UTC";
  }
}

function offsetAt(time: number, timeZone: string): number {
  const text = new Date(time).toLocaleString("en", { timeZone, timeZoneName: "longOffset" });
  const [, sign, hours = 0, minutes = 0] = /GMT([+−-])(\d+):(\d+)/.exec(text) ?? [];
  return (sign === "+" ? 1 : -1) * (Number(hours) * 60 + Number(minutes)) * 60_000;
}

const isInstant = (time: string) => time.endsWith("Z");

export function toClock(time: string, zone: string): string {
  if (!isInstant(time)) return time;
  const instant = Date.parse(time);
  return new Date(instant + offsetAt(instant, knownZone(zone))).toISOString().slice(0, 16);
}

/** As on the command line, a repeated hour means its first time, and a skipped one moves forward. */
export function toInstant(time: string, zone: string): string {
  const clock = Date.parse(`${time}Z`);
  if (isInstant(time) || Number.isNaN(clock)) return time;
  const offset = (at: number) => offsetAt(at, knownZone(zone));
  const candidates = [clock - offset(clock - DAY_MS), clock - offset(clock + DAY_MS)];
  const instant = candidates.find((it) => it + offset(it) === clock) ?? candidates[0]!;
  return new Date(instant).toISOString();
}
