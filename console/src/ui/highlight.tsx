// Syntax highlighting. Code is shown plain until the grammars have loaded.
import { Fragment, useEffect, useMemo } from "react";
import { createStore } from "./store";

export interface Token {
  text: string;
  className?: string;
}

/** Splits text into lines of tokens. */
export type Highlighter = (text: string) => Token[][];

/** Longer text, or text with a longer line, could stall the page. It stays plain. */
const MAX_LENGTH = 200_000;
const MAX_LINE_LENGTH = 2000;

const grammars = createStore<typeof import("./grammars") | null>(null);

/** The language of a file: its extension, or a name such as `Dockerfile`. */
export const languageOf = (path: string) => path.split(/[./]/).at(-1)!.toLowerCase();

/** The result keeps its identity until the language changes or the grammars arrive. */
export function useHighlighter(language?: string): Highlighter {
  const loaded = grammars.useValue();
  useEffect(() => {
    // If the grammars cannot be loaded, the code is still readable.
    if (language && !grammars.get()) import("./grammars").then(grammars.set, () => {});
  }, [language]);
  return useMemo(
    () => (text) => {
      const lines = text.split("\n");
      const isSmall =
        text.length <= MAX_LENGTH && lines.every((it) => it.length <= MAX_LINE_LENGTH);
      return language && loaded?.isKnown(language) && isSmall
        ? loaded.tokenize(language, text)
        : lines.map((line) => [{ text: line }]);
    },
    [language, loaded],
  );
}

export const Tokens = ({ tokens }: { tokens: Token[] }) =>
  tokens.map(({ text, className }, index) =>
    className ? (
      <span key={index} className={className}>
        {text}
      </span>
    ) : (
      text
    ),
  );

export function Highlighted({ text, language }: { text: string; language?: string }) {
  const highlight = useHighlighter(language);
  const lines = useMemo(
    () =>
      highlight(text).map((tokens, index) => (
        <Fragment key={index}>
          {index > 0 && "\n"}
          <Tokens tokens={tokens} />
        </Fragment>
      )),
    [highlight, text],
  );
  return <code>{lines}</code>;
}
