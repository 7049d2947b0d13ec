// How long the user's latest sessions took to start.
import { useGet } from "../api/queries";
import { duration } from "../format";
import { Card } from "../ui/layout";
import { Chart } from "./chart";
import { median, timeUnit } from "./figures";

export function StartTimes() {
  const sessions = useGet("/v1/sessions", { query: { archived: true } }).data ?? [];
  const started = sessions
    .filter(({ steps }) => steps.at(-1)?.name === "agent" && steps.at(-1)?.status === "done")
    .sort((one, other) => Date.parse(one.created_at) - Date.parse(other.created_at));
  const times = started.map(({ steps }) => steps.reduce((sum, step) => sum + step.ms, 0));
  if (times.length === 0) return null;
  const unit = timeUnit(Math.max(...times) / 1000);
  const isOneDay = Date.now() - Date.parse(started[0]!.created_at) < 86_400_000;
  const format = new Intl.DateTimeFormat(
    undefined,
    isOneDay ? { timeStyle: "short" } : { month: "short", day: "numeric" },
  );
  return (
    <Card
      title="Start time"
      description={`Until the agent was ready, for each of your latest sessions. The median is ${duration(median(times))}.`}
    >
      <Chart
        label="The start time of each session"
        values={times.map((ms) => ms / 1000 / unit.seconds)}
        nameOf={(index) => format.format(new Date(started[index]!.created_at))}
        showValue={(value) => duration(value * unit.seconds * 1000)}
        showTick={(value) => `${value} ${unit.name}`}
      />
    </Card>
  );
}
