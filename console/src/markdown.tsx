// Markdown becomes elements straight from its tokens, so no text is ever parsed as HTML.
import MarkdownIt from "markdown-it";
import { type ComponentChildren, h } from "preact";
import { useMemo } from "preact/hooks";
import { Outside } from "./ui";

const parser = new MarkdownIt({ html: false, linkify: true });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

type Token = ReturnType<typeof parser.parse>[number];

function leaf(token: Token): ComponentChildren {
  switch (token.type) {
    case "inline":
      return elements(token.children ?? []);
    case "fence":
    case "code_block":
      return (
        <pre>
          <code>{token.content}</code>
        </pre>
      );
    case "code_inline":
      return <code>{token.content}</code>;
    case "softbreak":
    case "hardbreak":
      return <br />;
    case "hr":
      return <hr />;
    // Loading it would tell its host whatever the address holds.
    case "image":
      return <Outside href={String(token.attrGet("src"))}>[image: {token.content}]</Outside>;
    default:
      return token.content;
  }
}

function container(token: Token, children: ComponentChildren[]): ComponentChildren {
  if (token.hidden) return children;
  if (token.tag === "a") return <Outside href={String(token.attrGet("href"))}>{children}</Outside>;
  // The page has its own headings.
  if (/^h\d$/.test(token.tag)) return <p class="heading">{children}</p>;
  return h(token.tag, { start: token.attrGet("start") ?? undefined }, children);
}

function elements(tokens: Token[]): ComponentChildren[] {
  const open: { token: Token; siblings: ComponentChildren[] }[] = [];
  let current: ComponentChildren[] = [];
  for (const token of tokens) {
    if (token.nesting === 1) {
      open.push({ token, siblings: current });
      current = [];
    } else if (token.nesting === -1) {
      const parent = open.pop()!;
      parent.siblings.push(container(parent.token, current));
      current = parent.siblings;
    } else {
      current.push(leaf(token));
    }
  }
  return current;
}

export function Markdown({ text }: { text: string }) {
  return <div class="markdown">{useMemo(() => elements(parser.parse(text, {})), [text])}</div>;
}
