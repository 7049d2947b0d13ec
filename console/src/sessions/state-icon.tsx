// A session's state as an icon, and in words.
import {
  Archive,
  Circle,
  CircleCheck,
  CircleDashed,
  CirclePause,
  CircleX,
  LoaderCircle,
  MessageCircleQuestion,
} from "lucide-react";
import type { Session } from "../api/types";
import type { Attention } from "./groups";
import "./sessions.css";

export const STATES = {
  needs_input: { title: "Needs input", icon: MessageCircleQuestion, tone: "warn" },
  running: { title: "Running", icon: LoaderCircle, tone: "busy" },
  starting: { title: "Starting", icon: LoaderCircle, tone: "busy" },
  queued: { title: "Queued", icon: CircleDashed, tone: "busy" },
  idle: { title: "Idle", icon: Circle, tone: "" },
  suspended: { title: "Suspended", icon: CirclePause, tone: "" },
  failed: { title: "Failed", icon: CircleX, tone: "bad" },
  archived: { title: "Archived", icon: Archive, tone: "" },
} satisfies Record<Session["state"], unknown>;

const FINISHED = { title: "Finished", icon: CircleCheck, tone: "good" };

/** With `attention`, how the last turn ended comes before the state of the sandbox. */
export function StateIcon({
  state,
  attention,
}: {
  state: Session["state"];
  attention?: Attention;
}) {
  const look =
    attention === "finished" ? FINISHED : STATES[attention === "failed" ? "failed" : state];
  return <look.icon className={`state-icon ${look.tone}`} role="img" aria-label={look.title} />;
}
