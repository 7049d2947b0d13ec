import { useState } from "preact/hooks";
import { useLoad } from "../api";
import { duration, plain } from "../format";
import type { Event } from "../types";
import { Badge, Empty, Loaded } from "../ui";
import type { SessionProps } from "./page";

function StartLog({ path, isLive }: { path: string; isLive: boolean }) {
  const text = (events: Event[]) =>
    plain(events.map((event) => (event.type === "step_output" ? event.text : "")).join(""));
  return (
    <Loaded from={useLoad<Event[]>(`${path}/history?steps=true`, isLive ? 1 : 0)}>
      {(events) =>
        text(events) ? (
          <div class="tail" tabIndex={0} role="log" aria-label="Start log">
            <pre>{text(events)}</pre>
          </div>
        ) : (
          <Empty>The steps have printed nothing.</Empty>
        )
      }
    </Loaded>
  );
}

export function Timeline({ session, path, events }: SessionProps & { events: Event[] }) {
  const [isAsked, setAsked] = useState(false);
  const isStarting = session.state === "starting";
  const isOpen = isAsked || isStarting || session.steps.some((step) => step.status === "failed");
  if (!isStarting && session.steps.length === 0) return null;
  const latest = events.findLast((event) => event.type === "step_progress");
  return (
    <section class="timeline" aria-label="Start">
      <ol>
        {["image", "checkout", "setup", "agent"].map((name, at) => {
          const step = session.steps[at];
          const isCurrent = isStarting && at === session.steps.length;
          return (
            <li key={name} class={step?.status ?? (isCurrent ? "running" : "waiting")}>
              <strong>{name}</strong>
              {step ? (
                <span>
                  {step.status === "done" ? "" : `${step.status}, `}
                  {duration(step.ms)}
                </span>
              ) : isCurrent ? (
                <Badge is="running">{latest?.name === name ? latest.label : "running"}</Badge>
              ) : (
                <span>–</span>
              )}
            </li>
          );
        })}
      </ol>
      <details class="quiet" open={isOpen}>
        <summary onClick={(event) => (event.preventDefault(), setAsked(!isAsked))}>Start log</summary>
        {isOpen && <StartLog path={path} isLive={isStarting} />}
      </details>
    </section>
  );
}
