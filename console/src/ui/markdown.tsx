// Renders Markdown from its tokens directly to elements, so no text is ever parsed as HTML.
import MarkdownIt from "markdown-it";
import { createElement, Fragment, memo, type ReactNode } from "react";
import { Output } from "./ansi";
import { CopyButton } from "./copy";
import { Highlighted } from "./highlight";
import { ExternalLink } from "./layout";
import "./markdown.css";

/** Longer text could stall the page, and is shown plain. */
const MAX_LENGTH = 120_000;

const parser = new MarkdownIt({ html: false, linkify: true });
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false });

type Token = ReturnType<typeof parser.parse>[number];

const CodeBlock = memo(({ text, language }: { text: string; language?: string }) => (
  <div className="markdown-code">
    <pre tabIndex={0}>
      <Highlighted text={text} language={language} />
    </pre>
    <CopyButton text={text} label="the code" />
  </div>
));

function renderLeaf(token: Token): ReactNode {
  switch (token.type) {
    case "inline":
      return renderTokens(token.children ?? []);
    case "fence":
    case "code_block": {
      const language = /^[\w+#-]+/.exec(token.info.trim())?.[0].toLowerCase();
      return <CodeBlock text={token.content.replace(/\n$/, "")} language={language} />;
    }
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

function renderContainer(token: Token, children: ReactNode): ReactNode {
  if (token.hidden) return children;
  switch (token.tag) {
    case "a":
      return <ExternalLink href={String(token.attrGet("href"))}>{children}</ExternalLink>;
    case "table":
      return (
        <div className="markdown-table" tabIndex={0} role="group" aria-label="Table">
          <table>{children}</table>
        </div>
      );
    case "th":
    case "td": {
      const textAlign = /right|center/.exec(String(token.attrGet("style")))?.[0];
      return createElement(token.tag, { style: { textAlign } }, children);
    }
  }
  // A reply's headings must not become part of the page's outline.
  if (/^h\d$/.test(token.tag)) return <p className={`markdown-${token.tag}`}>{children}</p>;
  return createElement(token.tag, { start: token.attrGet("start") ?? undefined }, children);
}

/** The parser limits the nesting of blocks, but not that of emphasis. */
const MAX_DEPTH = 40;

function renderTokens(tokens: Token[]): ReactNode {
  const keyed = (nodes: ReactNode[]) =>
    nodes.map((node, index) =>
      typeof node === "string" ? node : <Fragment key={index}>{node}</Fragment>,
    );
  const open: { token: Token; siblings: ReactNode[] }[] = [];
  let current: ReactNode[] = [];
  let depth = 0;
  for (const token of tokens) {
    if (token.nesting === 0) {
      current.push(renderLeaf(token));
    } else if (token.nesting === 1 && ++depth <= MAX_DEPTH) {
      open.push({ token, siblings: current });
      current = [];
    } else if (token.nesting === -1 && depth-- <= MAX_DEPTH) {
      const parent = open.pop()!;
      parent.siblings.push(renderContainer(parent.token, keyed(current)));
      current = parent.siblings;
    }
  }
  return keyed(current);
}

export const Markdown = memo(({ text }: { text: string }) => (
  <div className="markdown">
    {text.length > MAX_LENGTH ? (
      <Output text={text} lines={300} keep="start" />
    ) : (
      renderTokens(parser.parse(text, {}))
    )}
  </div>
));
