import { useEffect, useRef, useState } from "preact/hooks";
import uPlot from "uplot";
import "uplot/dist/uPlot.min.css";
import { useLoad } from "../api";
import { cost, duration } from "../format";
import type { Session, Usage } from "../types";
import { Card, Empty, Loaded, Page, Table } from "../ui";

const DAY = 86_400;

interface Report {
  total: Usage;
  rows: (Usage & { user: string; environment: string; routine: string | null; sessions: number })[];
  days: { day: string; cost_usd: number; sandbox_seconds: number }[];
}

interface ChartProps {
  label: string;
  points: (readonly [number, number])[];
  showX: (value: number) => string;
  showY: (value: number) => string;
}

/** Bars, one unit of x apart. */
function Chart({ label, points, showX, showY }: ChartProps) {
  const frame = useRef<HTMLDivElement>(null);
  useEffect(() => {
    const element = frame.current!;
    // Read at each drawing, so that they follow the theme.
    const colour = (name: string) => () => getComputedStyle(element).getPropertyValue(name);
    const axis = (show: (value: number) => string): uPlot.Axis => ({
      stroke: colour("--muted"),
      ticks: { show: false },
      grid: { stroke: colour("--line"), width: 1 },
      values: (_, ticks) => ticks.map(show),
    });
    const value = (show: (value: number) => string) => (_: uPlot, at: number | null) => (at === null ? "–" : show(at));
    const options: uPlot.Options = {
      width: element.clientWidth,
      height: 200,
      legend: { markers: { show: false } },
      cursor: { drag: { x: false }, y: false },
      scales: {
        x: { time: false, range: (_, low, high) => [low - 0.6, high + 0.6] },
        y: { range: (_, __, high) => [0, high * 1.1 || 1] },
      },
      axes: [
        { ...axis(showX), grid: { show: false }, incrs: [1, 2, 5, 7, 14, 30, 60], space: 70 },
        { ...axis(showY), size: 72 },
      ],
      series: [
        { label: "At", value: value(showX) },
        {
          label,
          value: value(showY),
          fill: colour("--accent"),
          points: { show: false },
          paths: uPlot.paths.bars!({ size: [0.7, 40] }),
        },
      ],
    };
    const plot = new uPlot(options, [points.map(([x]) => x), points.map(([, y]) => y)], element);
    const observer = new ResizeObserver(() => plot.setSize({ width: element.clientWidth, height: 200 }));
    const [theme, redraw] = [matchMedia("(prefers-color-scheme: dark)"), () => plot.redraw()];
    observer.observe(element);
    theme.addEventListener("change", redraw);
    return () => {
      theme.removeEventListener("change", redraw);
      observer.disconnect();
      plot.destroy();
    };
  }, [JSON.stringify(points)]);
  return (
    <div
      class="chart"
      ref={frame}
      role="img"
      aria-label={`${label}: at most ${showY(Math.max(...points.map(([, y]) => y)))}`}
    />
  );
}

function StartTimes({ sessions }: { sessions: Session[] }) {
  const started = sessions.filter(({ steps }) => steps.at(-1)?.name === "agent" && steps.at(-1)?.status === "done");
  const times = started.map(({ steps }) => steps.reduce((sum, step) => sum + step.ms, 0)).reverse();
  if (times.length === 0) return <Empty>No session has started yet.</Empty>;
  const sorted = times.toSorted((one, other) => one - other);
  const median = (sorted[(times.length - 1) >> 1]! + sorted[times.length >> 1]!) / 2;
  return (
    <>
      <p class="muted">
        From a runner's claim to a ready agent, in your last {times.length} sessions. The median is {duration(median)}.
      </p>
      <Chart
        label="Start time"
        points={times.map((ms, at) => [at + 1, ms])}
        showX={(at) => (times[at - 1] === undefined ? "" : `#${at}`)}
        showY={duration}
      />
    </>
  );
}

export function UsagePage() {
  const [days, setDays] = useState(30);
  const first = Math.floor(Date.now() / 1000 / DAY) - days + 1;
  const date = (day: number) => new Date(day * DAY * 1000);
  const report = useLoad<Report>(`/usage?since=${date(first).toISOString()}`);
  const sessions = useLoad<Session[]>("/sessions?archived=true");
  const showDay = (day: number) =>
    date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });
  const daily = (report: Report, key: "cost_usd" | "sandbox_seconds") =>
    Array.from(
      { length: days },
      (_, at) =>
        [first + at, report.days.find(({ day }) => Date.parse(day) === +date(first + at))?.[key] ?? 0] as const,
    );
  const period = (
    <select aria-label="Period" value={days} onChange={(event) => setDays(Number(event.currentTarget.value))}>
      {[7, 30, 90].map((count) => (
        <option key={count} value={count}>
          Last {count} days
        </option>
      ))}
    </select>
  );
  const row = (it: Report["rows"][number]) => [
    it.user,
    it.environment,
    it.routine,
    it.sessions,
    cost(it.cost_usd),
    (it.input_tokens + it.output_tokens + it.cache_read_tokens + it.cache_write_tokens).toLocaleString(),
    duration(it.sandbox_seconds * 1000),
  ];
  return (
    <Page title="Usage" actions={period}>
      <Loaded from={report}>
        {(it) => (
          <>
            <div class="halves">
              <Card title={`Cost: ${cost(it.total.cost_usd)}`}>
                <Chart label="Cost" points={daily(it, "cost_usd")} showX={showDay} showY={cost} />
              </Card>
              <Card title={`Sandbox time: ${duration(it.total.sandbox_seconds * 1000)}`}>
                <Chart
                  label="Time"
                  points={daily(it, "sandbox_seconds")}
                  showX={showDay}
                  showY={(seconds) => duration(seconds * 1000)}
                />
              </Card>
            </div>
            <Card title="By user, environment and routine">
              <Table
                head={["User", "Environment", "Routine", "Sessions", "Cost", "Tokens", "Sandbox"]}
                rows={it.rows.map(row)}
                empty="Nothing was used in this period. Choose a longer one, or start a session."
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
