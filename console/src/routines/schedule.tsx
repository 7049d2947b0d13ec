// When a routine runs by itself. The server works out the times that are previewed.
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { Plus, X } from "lucide-react";
import { useEffect, useState } from "react";
import { api, ApiError } from "../api/client";
import { dateTime, lines } from "../format";
import { Button } from "../ui/button";
import { ErrorText } from "../ui/error";
import { Checkbox, TextField } from "../ui/fields";
import { Card } from "../ui/layout";
import { Menu } from "../ui/menu";
import type { SectionProps } from "./settings";
import { knownZone, toClock, toInstant } from "./zones";

const PRESETS = {
  "Every hour": "0 * * * *",
  "Every day at 09:00": "0 9 * * *",
  "Weekdays at 09:00": "0 9 * * 1-5",
  "Mondays at 09:00": "0 9 * * 1",
  "Monthly, on the 1st at 09:00": "0 9 1 * *",
};

const ZONES = ["UTC", ...Intl.supportedValuesOf("timeZone").filter((zone) => zone !== "UTC")];

export const Times = ({ times, zone }: { times: string[]; zone: string }) => (
  <ol className="routine-times" aria-label="Next runs">
    {times.map((time) => (
      <li key={time}>
        <time dateTime={time}>{dateTime(time, knownZone(zone))}</time>
      </li>
    ))}
  </ol>
);

function usePreview({ cron, timezone, at }: SectionProps["form"]["values"]) {
  const once = at.filter(Boolean).map((time) => toInstant(time, timezone));
  const typed = JSON.stringify({ cron: lines(cron), timezone, at: once });
  const [settled, setSettled] = useState(typed);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(typed), 400);
    return () => clearTimeout(timer);
  }, [typed]);
  const { data, error } = useQuery({
    queryKey: ["schedule", settled],
    queryFn: async ({ signal }) => {
      const body = JSON.parse(settled);
      return {
        times: await api.post("/v1/schedules/preview", { body, signal }),
        zone: body.timezone,
      };
    },
    placeholderData: keepPreviousData,
    refetchInterval: 30_000,
  });
  const errorAt = (name: string) =>
    settled === typed && error instanceof ApiError && error.field?.startsWith(name)
      ? error
      : undefined;
  return { data: error ? undefined : data, errorAt };
}

function OneOffTimes({ form }: SectionProps) {
  const { value, onChange, error } = form.field("at");
  if (value.length === 0) return null;
  return (
    <fieldset className="field">
      <legend>Run once at</legend>
      {value.map((time, index) => (
        <div className="routine-once" key={index}>
          <input
            type="datetime-local"
            aria-label={`Time ${index + 1}`}
            aria-invalid={!!error}
            max="9999-01-01T00:00"
            value={toClock(time, form.values.timezone)}
            onChange={({ target }) => onChange(value.with(index, target.value))}
          />
          <Button
            kind="ghost"
            icon={X}
            label={`Remove time ${index + 1}`}
            onClick={(event) => event.detail < 2 && onChange(value.toSpliced(index, 1))}
          />
        </div>
      ))}
      {error && (
        <div className="field-error" role="alert">
          <ErrorText error={error} />
        </div>
      )}
    </fieldset>
  );
}

export function ScheduleSection({ form, routine }: SectionProps) {
  const { data, errorAt } = usePreview(form.values);
  const [cron, zone, at] = [form.field("cron"), form.field("timezone"), form.field("at")];
  const presets = Object.entries(PRESETS).map(([title, expression]) => ({
    title,
    run: () => cron.onChange([...new Set([...lines(cron.value), expression])].join("\n")),
  }));
  const once = { title: "Once, at a set time", run: () => at.onChange([...at.value, ""]) };
  const isEdited = ["cron", "timezone", "at"].some((name) => name in form.edits);
  const isPaused = routine?.paused && !isEdited;
  const add = <Button icon={Plus}>Add a schedule</Button>;
  return (
    <Card title="Schedule" actions={<Menu trigger={add} items={[...presets, "separator", once]} />}>
      <div className="fields">
        <div className="form">
          <TextField
            {...cron}
            error={cron.error ?? errorAt("cron")}
            label="Repeat"
            rows={1}
            code
            placeholder="30 9 * * 1-5"
            hint="Cron, one on each line: minute, hour, day, month, weekday."
          />
          <OneOffTimes form={form} />
          <TextField
            {...zone}
            error={zone.error ?? errorAt("timezone")}
            label="Time zone"
            suggestions={ZONES}
            required
          />
        </div>
        <div className="routine-preview" aria-live="polite">
          <strong>{routine?.paused && isEdited ? "Next runs, once resumed" : "Next runs"}</strong>
          {isPaused || !data?.times.length ? (
            <small>{isPaused ? "None until the routine is resumed." : "None is scheduled."}</small>
          ) : (
            <Times {...data} />
          )}
        </div>
      </div>
      <Checkbox
        {...form.field("allow_overlap")}
        label="Start a scheduled run even if an earlier one is still working"
      />
    </Card>
  );
}
