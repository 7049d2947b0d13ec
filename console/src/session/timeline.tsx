// The steps of starting a session, with their times and their log.
import { useState } from "preact/hooks";
import type { StoredEvent } from "../api/types";
import { duration, stripAnsi } from "../format";
import { useGet } from "../hooks";
import { Badge, Empty, Loaded } from "../ui/layout";
import type { SessionProps } from "./page";

function StartLog({ path, isLive }: { path: { id: string }; isLive: boolean }) {
  const text = (events: StoredEvent[]) =>
    stripAnsi(events.map((event) => (event.type === "step_output" ? event.text : "")).join(""));
  return (
    <Loaded
      from={useGet("/v1/sessions/{id}/history", {
        path,
        query: { steps: true },
        refreshSecs: isLive ? 1 : 0,
      })}
    >
      {(events) =>
        text(events) ? (
          <div class="tail" tabIndex={0} role="log" aria-label="Start log">
            <pre>{text(events)}</pre>
          </div>
        ) : (
          <Empty>The steps have no output.</Empty>
        )
      }
    </Loaded>
  );
}

export function Timeline({ session, path, events }: SessionProps & { events: StoredEvent[] }) {
  const [isExpanded, setExpanded] = useState(false);
  const isStarting = session.state === "starting";
  const isOpen = isExpanded || isStarting || session.steps.some((step) => step.status === "failed");
  if (!isStarting && session.steps.length === 0) return null;
  const latest = events.findLast((event) => event.type === "step_progress");
  return (
    <section class="timeline" aria-label="Start">
      <ol>
        {["image", "checkout", "setup", "agent"].map((name, index) => {
          const step = session.steps[index];
          const isCurrent = isStarting && index === session.steps.length;
          return (
            <li key={name} class={step?.status ?? (isCurrent ? "running" : "waiting")}>
              <strong>{name}</strong>
              {step ? (
                <span>
                  {step.status === "done" ? "" : `${step.status}, `}
                  {duration(step.ms)}
                </span>
              ) : isCurrent ? (
                <Badge status="running">{latest?.name === name ? latest.label : "running"}</Badge>
              ) : (
                <span>–</span>
              )}
            </li>
          );
        })}
      </ol>
      <details class="quiet" open={isOpen}>
        <summary
          onClick={(event) => {
            event.preventDefault();
            setExpanded(!isExpanded);
          }}
        >
          Start log
        </summary>
        {isOpen && <StartLog path={path} isLive={isStarting} />}
      </details>
    </section>
  );
}
