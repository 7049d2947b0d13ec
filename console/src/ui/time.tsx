// Times that keep themselves up to date.
import { useEffect, useState } from "react";
import { age, dateTime } from "../format";

/** The current time in milliseconds, renewed every `periodMs`. */
export function useNow(periodMs: number): number {
  const [now, setNow] = useState(Date.now);
  useEffect(() => {
    const timer = setInterval(() => setNow(Date.now()), periodMs);
    return () => clearInterval(timer);
  }, [periodMs]);
  return now;
}

/** Such as "5 minutes ago", with the exact time as its tooltip. */
export function Age({ time }: { time: string }) {
  useNow(30_000);
  return (
    <time dateTime={time} title={dateTime(time)}>
      {age(time)}
    </time>
  );
}
