// The syntax highlighter and its grammars. This is large, so only highlight.tsx loads it, on demand.
import type { RootContent } from "hast";
import dart from "highlight.js/lib/languages/dart";
import dockerfile from "highlight.js/lib/languages/dockerfile";
import elixir from "highlight.js/lib/languages/elixir";
import haskell from "highlight.js/lib/languages/haskell";
import nix from "highlight.js/lib/languages/nix";
import protobuf from "highlight.js/lib/languages/protobuf";
import scala from "highlight.js/lib/languages/scala";
import { common, createLowlight } from "lowlight";
import type { Token } from "./highlight";

const lowlight = createLowlight({
  ...common,
  ...{ dart, dockerfile, elixir, haskell, nix, protobuf, scala },
});
lowlight.registerAlias({ xml: ["vue", "svelte"], ruby: ["gemfile"], json: ["jsonl"] });

export const isKnown = (language: string) => lowlight.registered(language);

export function tokenize(language: string, text: string): Token[][] {
  const lines: Token[][] = [[]];
  const visit = (node: RootContent, className?: string) => {
    if (node.type === "element") {
      const own = (node.properties.className as string[]).join(" ");
      node.children.forEach((child) => visit(child, own));
    } else if (node.type === "text") {
      node.value.split("\n").forEach((text, index) => {
        if (index > 0) lines.push([]);
        if (text) lines.at(-1)!.push({ text, className });
      });
    }
  };
  lowlight.highlight(language, text).children.forEach((node) => visit(node));
  return lines;
}
