// Shows each tool call as what it is.
import {
  Bot,
  ClipboardList,
  FilePen,
  FilePlus,
  FileText,
  Globe,
  type LucideIcon,
  MessageCircleQuestion,
  Search,
  SquareTerminal,
  Wrench,
} from "lucide-react";
import { use, useMemo, useState } from "react";
import { Output } from "../../ui/ansi";
import { Spinner } from "../../ui/layout";
import { Markdown } from "../../ui/markdown";
import { Command, EditDiff, Fields } from "./call-bodies";
import { Disclosure } from "./disclosure";
import { editLines } from "./edit-diff";
import { clip, questionsOf, Root, subjectOf, textOf, toolName } from "./input";
import { elapsed } from "./progress";
import type { Call } from "./rows";

type Props = { call: Call };

export const EDIT_TOOLS = ["Edit", "MultiEdit", "Write", "NotebookEdit"];

function Status({ call: { status, ms = 0 } }: Props) {
  if (status === "running") return <Spinner />;
  if (status === "done") return ms >= 2000 && <span className="call-status">{elapsed(ms)}</span>;
  const text = {
    background: "In the background",
    asking: "Waiting",
    failed: "Failed",
    denied: "Denied",
    stopped: "Stopped",
  };
  return <span className={`call-status ${status}`}>{text[status]}</span>;
}

/** Claude Code wraps some results in tags that are meant for the model. */
const resultOf = ({ result = "" }: Call) =>
  result.split("<system-reminder>")[0]!.replace(/<\/?tool_use_error>/g, "");

function Result({ call, keep = "start" }: Props & { keep?: "start" | "end" }) {
  if (call.status === "denied") return <Reason call={call} />;
  const text = call.status === "stopped" ? "" : resultOf(call);
  return text.trim() && <Output text={text} lines={keep === "end" ? 8 : 12} keep={keep} />;
}

const Reason = ({ call }: Props) =>
  call.answer?.message && <p className="call-reason">{clip(call.answer.message, 4000)}</p>;

const CommandCall = ({ call }: Props) => (
  <Disclosure
    icon={SquareTerminal}
    title="Command"
    subject={clip(textOf(call.input, "description"), 300)}
    aside={<Status call={call} />}
    isOpen
  >
    <div className="call-panel">
      <Command text={textOf(call.input, "command")} />
      <Result call={call} keep="end" />
    </div>
  </Disclosure>
);

function EditCall({ call }: Props) {
  const lines = useMemo(() => editLines(call.input), [call.input]);
  const count = (sign: string) => lines.filter((line) => line.sign === sign).length;
  const [isWrite, isDone] = [call.tool === "Write", call.status === "done"];
  return (
    <Disclosure
      icon={isWrite ? FilePlus : FilePen}
      title={isWrite ? (isDone ? "Wrote" : "Write") : isDone ? "Edited" : "Edit"}
      subject={<code>{subjectOf(call.input, use(Root))}</code>}
      aside={
        <>
          {count("+") > 0 && <span className="call-status added">+{count("+")}</span>}
          {count("-") > 0 && <span className="call-status failed">−{count("-")}</span>}
          {Object(call.input).replace_all === true && (
            <span className="call-status">everywhere</span>
          )}
          <Status call={call} />
        </>
      }
      // A plan is shown as text when the agent proposes it.
      isOpen={!textOf(call.input, "file_path").includes("/plans/")}
    >
      {lines.length > 0 && <EditDiff lines={lines} path={textOf(call.input, "file_path")} />}
      {!isDone && <Result call={call} />}
    </Disclosure>
  );
}

function PlanCall({ call }: Props) {
  const verdict = call.answer && (call.answer.allow ? "Approved the plan" : "Sent the plan back");
  return (
    <>
      <Disclosure
        icon={ClipboardList}
        title={verdict ?? "Plan"}
        aside={!verdict && <Status call={call} />}
      >
        {textOf(call.input, "plan") ? (
          <Markdown text={textOf(call.input, "plan")} />
        ) : (
          <Result call={call} />
        )}
      </Disclosure>
      <div className="fold-body">
        {call.status === "failed" ? <Result call={call} /> : <Reason call={call} />}
      </div>
    </>
  );
}

const QuestionCall = ({ call }: Props) => (
  <Disclosure
    icon={MessageCircleQuestion}
    title={call.answer?.allow ? "Answered" : "Asked"}
    aside={!call.answer?.allow && <Status call={call} />}
    isOpen
  >
    {questionsOf(call.input).map(({ question }, index) => (
      <div key={index}>
        <p className="muted">{clip(question, 2000)}</p>
        <p>{clip(textOf(call.answer?.answers, question), 4000)}</p>
      </div>
    ))}
    {call.status !== "done" && <Result call={call} />}
  </Disclosure>
);

const FIRST_SUBAGENT_CALLS = 30;

function SubagentCall({ call }: Props) {
  const [limit, setLimit] = useState(FIRST_SUBAGENT_CALLS);
  const { length } = call.calls;
  return (
    <Disclosure
      icon={Bot}
      title="Subagent"
      subject={subjectOf(call.input)}
      aside={
        <>
          {length > 0 && <span className="call-status">{plural(length, "step")}</span>}
          <Status call={call} />
        </>
      }
    >
      <p className="call-reason">{clip(textOf(call.input, "prompt"), 4000)}</p>
      {length > limit && (
        <button type="button" className="output-more" onClick={() => setLimit(length)}>
          Show {plural(length - limit, "earlier step")}
        </button>
      )}
      {call.calls.slice(-limit).map((inner, index) => (
        <CallView key={`${inner.id} ${index}`} call={inner} />
      ))}
      {call.status === "done" ? <Markdown text={resultOf(call)} /> : <Result call={call} />}
    </Disclosure>
  );
}

const OTHERS = new Map<string, [LucideIcon, string]>([
  ["Read", [FileText, "Read"]],
  ["Grep", [Search, "Searched for"]],
  ["Glob", [Search, "Looked for"]],
  ["WebFetch", [Globe, "Fetch"]],
  ["WebSearch", [Globe, "Web search"]],
  ["EnterPlanMode", [ClipboardList, "Started to plan"]],
]);

function OtherCall({ call }: Props) {
  const [icon, title] = OTHERS.get(call.tool) ?? [Wrench, toolName(call.tool)];
  const subject = subjectOf(call.input, use(Root));
  return (
    <Disclosure
      {...{ icon, title }}
      subject={subject && <code>{subject}</code>}
      aside={<Status call={call} />}
      isOpen={call.status === "denied" && !!call.answer?.message}
    >
      <div className="call-panel">
        {(call.tool !== "Read" || !subject) && <Fields input={call.input} />}
        <Result call={call} />
      </div>
    </Disclosure>
  );
}

/** A call whose input is not what its tool takes is shown like that of an unknown tool. */
export function CallView({ call }: Props) {
  const { tool, input } = call;
  if (tool === "Bash" && textOf(input, "command")) return <CommandCall call={call} />;
  if (EDIT_TOOLS.includes(tool) && subjectOf(input)) return <EditCall call={call} />;
  if (tool === "ExitPlanMode") return <PlanCall call={call} />;
  if (tool === "AskUserQuestion" && questionsOf(input)[0]) return <QuestionCall call={call} />;
  if (tool === "Agent" || tool === "Task" || call.calls[0]) return <SubagentCall call={call} />;
  return <OtherCall call={call} />;
}

const plural = (count: number, one: string, many = `${one}s`) =>
  `${count} ${count === 1 ? one : many}`;

/** A run of reads and searches, as one line. */
export function Lookups({ calls }: { calls: Call[] }) {
  if (calls.length === 1) return <CallView call={calls[0]!} />;
  const reads = calls.filter((call) => call.tool === "Read");
  const files = new Set(reads.map((call) => subjectOf(call.input)));
  const searches = calls.length - reads.length;
  const parts = [
    files.size > 0 && `Read ${plural(files.size, "file")}`,
    searches > 0 && `${files.size > 0 ? "ran" : "Ran"} ${plural(searches, "search", "searches")}`,
  ];
  const notable =
    calls.find((it) => it.status === "running") ?? calls.find((it) => it.status === "failed");
  return (
    <Disclosure
      icon={Search}
      title={parts.filter(Boolean).join(", ")}
      subject={[...files].map((path) => path.split("/").at(-1)).join(", ")}
      aside={notable && <Status call={notable} />}
    >
      {calls.map((call, index) => (
        <CallView key={index} call={call} />
      ))}
    </Disclosure>
  );
}
