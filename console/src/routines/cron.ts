// Common schedules in words. Any other stays as its cron expression.

const DAYS = ["Sun", "Mon", "Tues", "Wednes", "Thurs", "Fri", "Satur", "Sun"];

export function describeCron(expression: string): string {
  const fields = expression.trim().split(/\s+/).join(" ");
  if (fields === "0 * * * *") return "Every hour";
  const [, minute, hour, days] = /^(\d+) (\d+) \* \* (\*|1-5|[0-7])$/.exec(fields) ?? [];
  if (!minute || !hour) return expression;
  const when =
    days === "*" ? "Every day" : days === "1-5" ? "Weekdays" : `${DAYS[Number(days)]}days`;
  return `${when} at ${hour.padStart(2, "0")}:${minute.padStart(2, "0")}`;
}
