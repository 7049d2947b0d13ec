// What a routine may spend.
import { TextField } from "../ui/fields";
import { Card } from "../ui/layout";
import { Fold } from "../ui/sections";
import type { SectionProps } from "./settings";

export function LimitsSection({ form }: SectionProps) {
  return (
    <Card title="Limits">
      <div className="fields">
        <TextField
          {...form.field("budget.max_cost_usd")}
          label="Cost limit per run (USD)"
          inputMode="decimal"
          placeholder="No limit"
          hint="A run stops at this cost."
        />
        <TextField
          {...form.field("limits.max_daily_cost_usd")}
          label="Cost limit per day (USD)"
          inputMode="decimal"
          placeholder="No limit"
          hint="Then no run starts until 00:00 UTC."
        />
        <TextField
          {...form.field("budget.max_time_secs")}
          label="Time limit per run"
          placeholder="No limit"
          hint="Such as 30m or 2h."
        />
      </div>
      <Fold title="Rates and failures">
        <div className="fields">
          <TextField
            {...form.field("limits.max_sessions")}
            label="Runs at once"
            inputMode="numeric"
            placeholder="No limit"
          />
          <TextField
            {...form.field("max_runs_per_hour")}
            label="Runs per hour"
            inputMode="numeric"
            hint="For API calls and repository events together."
          />
          <TextField
            {...form.field("pause_after_failures")}
            label="Pause after failures in a row"
            inputMode="numeric"
            hint="0 means never."
          />
        </div>
      </Fold>
    </Card>
  );
}
