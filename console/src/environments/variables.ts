// Variables as the text of a file. The server reads that text, with the command line's parser.
import { api } from "../api/client";
import type { Setting } from "../ui/settings";

type Variables = Record<string, string>;

export interface VariablesText {
  text: string;
  /** The variables whose values no file can express. They are kept beside the text. */
  others: Variables;
}

/** A value as a file has it. A file has no escapes, so some values have no spelling. */
function spell(value: string): string | undefined {
  if (/^[^\s\x85'"#]*$/.test(value)) return value;
  if (value.includes("\r")) return undefined;
  // A quote closes the value where only white space or a comment follows it on its line.
  const closesEarly = (quote: string) => new RegExp(`${quote}[\\s\\x85]*[#\\n]`).test(value);
  const quotes = value.includes('"') ? ["'", '"'] : ['"'];
  const quote = quotes.find((it) => !closesEarly(it));
  return quote && quote + value + quote;
}

export function showVariables(variables: Variables | null): VariablesText {
  const entries = Object.entries(variables ?? {});
  const lines = entries.flatMap(([name, value]) => {
    const spelled = spell(value);
    return spelled === undefined ? [] : `${name}=${spelled}\n`;
  });
  const others = entries.filter(([, value]) => spell(value) === undefined);
  return { text: lines.join(""), others: Object.fromEntries(others) };
}

export const parseVariables = (text: string) => api.post("/v1/variables/parse", { body: { text } });

export const variablesSetting: Setting<Variables, VariablesText> = {
  show: showVariables,
  read: async ({ text, others }) => ({
    ...others,
    ...(text.trim() && (await parseVariables(text))),
  }),
};
