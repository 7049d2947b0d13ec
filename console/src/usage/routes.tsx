// The usage page. The period and the views are in the URL.
import { ChartColumn } from "lucide-react";
import { Link, useSearchParams } from "wouter";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { cost, duration } from "../format";
import { Button } from "../ui/button";
import { Card, Empty, Loaded, Page } from "../ui/layout";
import { useCurrentUser } from "../user";
import { Breakdown, compact, TeamLimits, TITLES } from "./breakdown";
import { Chart } from "./chart";
import { dailySeries, type Grouping, startOf, timeUnit, today, tokensOf } from "./figures";
import { OwnLimits } from "./limits";
import { Prices } from "./prices";
import { StartTimes } from "./start-times";
import "./usage.css";

type Report = Schemas["UsageReport"];

const PERIODS = ["30", "7", "90", "365"];
const MEASURES = { cost: "Cost", time: "Sandbox time" };

/** One of `choices`, kept in the URL. The first is the default. */
function useChoice<T extends string>(name: string, choices: T[]): [T, (choice: string) => void] {
  const [parameters, setParameters] = useSearchParams();
  const choose = (choice: string) =>
    setParameters({ ...Object.fromEntries(parameters), [name]: choice }, { replace: true });
  return [choices.find((choice) => choice === parameters.get(name)) ?? choices[0]!, choose];
}

function useToggle<T extends string>(name: string, titles: Record<T, string>, choices: T[]) {
  const [chosen, choose] = useChoice(name, choices);
  const buttons = choices.map((choice) => (
    <Button
      key={choice}
      kind="ghost"
      small
      aria-pressed={choice === chosen}
      onClick={() => choose(choice)}
    >
      {titles[choice]}
    </Button>
  ));
  return [chosen, buttons] as const;
}

function Totals({ report: { total, rows } }: { report: Report }) {
  const totals = {
    Cost: cost(total.cost_usd),
    Sessions: rows.reduce((sum, row) => sum + row.sessions, 0).toLocaleString(),
    Tokens: compact(tokensOf(total)),
    "Sandbox time": duration(total.sandbox_seconds * 1000),
  };
  return (
    <dl className="usage-totals">
      {Object.entries(totals).map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

function Daily({ report }: { report: Report }) {
  const isFree = report.total.cost_usd === 0;
  const [measure, buttons] = useToggle("show", MEASURES, isFree ? ["time"] : ["cost", "time"]);
  const first = Math.floor(Date.parse(report.since) / 86_400_000);
  const key = measure === "cost" ? "cost_usd" : "sandbox_seconds";
  const values = dailySeries(report.days, key, first, today() - first + 1);
  const unit = timeUnit(Math.max(...values));
  const day = new Intl.DateTimeFormat(undefined, {
    month: "short",
    day: "numeric",
    timeZone: "UTC",
  });
  const scale =
    measure === "cost"
      ? {
          values,
          showValue: cost,
          showTick: (usd: number) => (Number.isInteger(usd) ? `$${usd}` : cost(usd)),
        }
      : {
          values: values.map((seconds) => seconds / unit.seconds),
          showValue: (value: number) => duration(value * unit.seconds * 1000),
          showTick: (value: number) => `${value} ${unit.name}`,
        };
  return (
    <Card title="By day, in UTC" actions={buttons}>
      <Chart
        label={`${MEASURES[measure]} for each day`}
        nameOf={(index) => day.format(startOf(first + index))}
        {...scale}
      />
    </Card>
  );
}

export default function Usage() {
  const isOwner = useCurrentUser().role === "owner";
  const [days, setDays] = useChoice("days", PERIODS);
  const groupings: Grouping[] = [...(isOwner ? ["user" as const] : []), "environment", "routine"];
  const [by, choice] = useToggle("by", TITLES, groupings);
  const query = { since: startOf(today() - Number(days) + 1).toISOString() };
  const report = useGet("/v1/usage", { query, keepPrevious: true, refreshSecs: 60 });
  const period = (
    <select
      className="select"
      aria-label="Period"
      value={days}
      onChange={(event) => setDays(event.target.value)}
    >
      {PERIODS.toSorted((one, other) => Number(one) - Number(other)).map((count) => (
        <option key={count} value={count}>
          Last {count} days
        </option>
      ))}
    </select>
  );
  const manage = (
    <Link className="button" href="/team">
      Set limits
    </Link>
  );
  return (
    <Page
      title="Usage"
      description={isOwner ? "What the whole team has used." : "What your sessions have used."}
      actions={period}
    >
      <Loaded from={report}>
        {(usage) =>
          usage.rows.length === 0 ? (
            <Empty icon={ChartColumn} title="No usage in this period">
              Choose a longer one, or start a session.
            </Empty>
          ) : (
            <>
              <Totals report={usage} />
              <Daily report={usage} />
              <Breakdown rows={usage.rows} {...{ by, choice }} />
            </>
          )
        }
      </Loaded>
      <Card title={isOwner ? "Limits" : "Your limits"} actions={isOwner && manage}>
        {isOwner ? <TeamLimits /> : <OwnLimits />}
      </Card>
      <Prices canEdit={isOwner} />
      <StartTimes />
    </Page>
  );
}
