// What a profile has, in a few words.
import type { Schemas } from "../api/types";

type Entry = Schemas["ProfileEntry"];

const COUNTED = ["skill", "command", "subagent", "plugin"] as const;

/** Such as "Instructions, 2 skills, 1 plugin". A skill or a plugin has many files. */
export function summarize(files: Entry[]): string {
  const paths = (kind: Entry["kind"]) =>
    files.filter((it) => it.kind === kind).map((it) => it.path);
  const count = (kind: (typeof COUNTED)[number]) => {
    if (kind === "skill") return paths(kind).filter((path) => path.endsWith("/SKILL.md")).length;
    return new Set(paths(kind).map((path) => (kind === "plugin" ? path.split("/")[1] : path))).size;
  };
  const text = [
    paths("instructions").length > 0 && "instructions",
    ...COUNTED.map((kind) => count(kind) && `${count(kind)} ${kind}${count(kind) > 1 ? "s" : ""}`),
    paths("managed_settings").length > 0 && "managed settings",
  ]
    .filter(Boolean)
    .join(", ");
  return text.charAt(0).toUpperCase() + text.slice(1);
}
