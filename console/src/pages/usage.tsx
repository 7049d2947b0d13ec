// The usage page: cost, sandbox time and start times.
import { useState } from "preact/hooks";
import type { Schemas, Session } from "../api/types";
import { cost, duration } from "../format";
import { useGet } from "../hooks";
import { Chart } from "../ui/chart";
import { Card, Empty, Loaded, Page, Table } from "../ui/layout";

const DAY = 86_400;

function StartTimes({ sessions }: { sessions: Session[] }) {
  const started = sessions.filter(
    ({ steps }) => steps.at(-1)?.name === "agent" && steps.at(-1)?.status === "done",
  );
  const times = started.map(({ steps }) => steps.reduce((sum, step) => sum + step.ms, 0)).reverse();
  if (times.length === 0) return <Empty>No session has started yet.</Empty>;
  const sorted = times.toSorted((one, other) => one - other);
  const median = (sorted[(times.length - 1) >> 1]! + sorted[times.length >> 1]!) / 2;
  return (
    <>
      <p class="muted">
        The time from when a runner takes a session until its agent is ready, for your last{" "}
        {times.length} sessions. The median is {duration(median)}.
      </p>
      <Chart
        label="Start time"
        points={times.map((ms, index) => [index + 1, ms])}
        showX={(index) => (times[index - 1] === undefined ? "" : `#${index}`)}
        showY={duration}
      />
    </>
  );
}

export function UsagePage() {
  const [days, setDays] = useState(30);
  const first = Math.floor(Date.now() / 1000 / DAY) - days + 1;
  const date = (day: number) => new Date(day * DAY * 1000);
  const report = useGet("/v1/usage", { query: { since: date(first).toISOString() } });
  const sessions = useGet("/v1/sessions", { query: { archived: true } });
  const showDay = (day: number) =>
    date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
  const daily = (report: Schemas["UsageReport"], key: "cost_usd" | "sandbox_seconds") =>
    Array.from(
      { length: days },
      (_, index) =>
        [
          first + index,
          report.days.find(({ day }) => Date.parse(day) === +date(first + index))?.[key] ?? 0,
        ] as const,
    );
  const period = (
    <select
      aria-label="Period"
      value={days}
      onChange={(event) => setDays(Number(event.currentTarget.value))}
    >
      {[7, 30, 90].map((count) => (
        <option key={count} value={count}>
          Last {count} days
        </option>
      ))}
    </select>
  );
  const row = (usage: Schemas["UsageRow"]) => [
    usage.user,
    usage.environment,
    usage.routine,
    usage.sessions,
    cost(usage.cost_usd),
    (
      usage.input_tokens +
      usage.output_tokens +
      usage.cache_read_tokens +
      usage.cache_write_tokens
    ).toLocaleString(),
    duration(usage.sandbox_seconds * 1000),
  ];
  return (
    <Page title="Usage" actions={period}>
      <Loaded from={report}>
        {(usage) => (
          <>
            <div class="halves">
              <Card title={`Cost: ${cost(usage.total.cost_usd)}`}>
                <Chart
                  label="Cost"
                  points={daily(usage, "cost_usd")}
                  showX={showDay}
                  showY={cost}
                />
              </Card>
              <Card title={`Sandbox time: ${duration(usage.total.sandbox_seconds * 1000)}`}>
                <Chart
                  label="Time"
                  points={daily(usage, "sandbox_seconds")}
                  showX={showDay}
                  showY={(seconds) => duration(seconds * 1000)}
                />
              </Card>
            </div>
            <Card title="By user, environment and routine">
              <Table
                head={["User", "Environment", "Routine", "Sessions", "Cost", "Tokens", "Sandbox"]}
                rows={usage.rows.map(row)}
                empty="No usage in this period. Choose a longer one, or start a session."
              />
            </Card>
          </>
        )}
      </Loaded>
      <Card title="Start time">
        <Loaded from={sessions}>{(all) => <StartTimes sessions={all} />}</Loaded>
      </Card>
    </Page>
  );
}
