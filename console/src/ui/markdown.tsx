// Renders Markdown from its tokens directly to elements, so no text is ever parsed as HTML.
import MarkdownIt from "markdown-it";
import { type ComponentChildren, h } from "preact";
import { useMemo } from "preact/hooks";
import { ExternalLink } from "./layout";

const parser = new MarkdownIt({ html: false, linkify: true });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

type Token = ReturnType<typeof parser.parse>[number];

function renderLeaf(token: Token): ComponentChildren {
  switch (token.type) {
    case "inline":
      return renderTokens(token.children ?? []);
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
    // Never load an image: its URL could leak the session's data to another host.
    case "image":
      return (
        <ExternalLink href={String(token.attrGet("src"))}>[image: {token.content}]</ExternalLink>
      );
    default:
      return token.content;
  }
}

function renderContainer(token: Token, children: ComponentChildren[]): ComponentChildren {
  if (token.hidden) return children;
  if (token.tag === "a")
    return <ExternalLink href={String(token.attrGet("href"))}>{children}</ExternalLink>;
  // A reply's headings must not become part of the page's outline.
  if (/^h\d$/.test(token.tag)) return <p class="heading">{children}</p>;
  return h(token.tag, { start: token.attrGet("start") ?? undefined }, children);
}

function renderTokens(tokens: Token[]): ComponentChildren[] {
  const open: { token: Token; siblings: ComponentChildren[] }[] = [];
  let current: ComponentChildren[] = [];
  for (const token of tokens) {
    if (token.nesting === 1) {
      open.push({ token, siblings: current });
      current = [];
    } else if (token.nesting === -1) {
      const parent = open.pop()!;
      parent.siblings.push(renderContainer(parent.token, current));
      current = parent.siblings;
    } else {
      current.push(renderLeaf(token));
    }
  }
  return current;
}

export function Markdown({ text }: { text: string }) {
  return <div class="markdown">{useMemo(() => renderTokens(parser.parse(text, {})), [text])}</div>;
}
