// Shows why a session matched a search.
import type { ReactNode } from "react";
import type { Schemas } from "../api/types";

type Match = Schemas["SearchMatch"];

const SOURCES = {
  title: "Title",
  prompt: "Message",
  repository: "Repository",
  branch: "Branch",
  pull_request: "Pull request",
  id: "Id",
} satisfies Record<Match["source"], string>;

const marked = ({ parts }: Match) =>
  parts.map(({ text, is_match }, index) => (is_match ? <mark key={index}>{text}</mark> : text));

export function MarkedTitle({ title, matches }: { title: string; matches?: Match[] }) {
  const match = matches?.find(({ source }) => source === "title");
  return <bdi>{match ? marked(match) : title || "Untitled"}</bdi>;
}

/** The matches outside the title, or `children` if there are none. */
export function Reason({ matches, children }: { matches?: Match[]; children: ReactNode }) {
  const others = matches?.filter(({ source }) => source !== "title") ?? [];
  if (others.length === 0) return children;
  return others.map((match, index) => (
    <span key={index} className="match">
      {index > 0 && " · "}
      {SOURCES[match.source]}
      {match.turn ? ` ${match.turn}` : ""}: <bdi>{marked(match)}</bdi>
    </span>
  ));
}
