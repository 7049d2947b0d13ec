// CodeMirror in the console's colours. The variables pass into its shadow root, and follow the theme.
import { HighlightStyle, syntaxHighlighting } from "@codemirror/language";
import { EditorView } from "@codemirror/view";
import { tags } from "@lezer/highlight";

const control = {
  padding: "0.15rem 0.5rem",
  border: "1px solid var(--edge)",
  borderRadius: "var(--radius)",
  background: "var(--card)",
  color: "var(--text)",
  font: "inherit",
};

export const theme = [
  EditorView.theme({
    "&": { maxHeight: "60vh" },
    "&.cm-focused": { outline: "none" },
    ".cm-scroller": { font: "inherit", fontVariantLigatures: "none", scrollbarWidth: "thin" },
    ".cm-content": { padding: "0.5rem 0", caretColor: "var(--text)" },
    ".cm-line": { padding: "0 0.6rem" },
    ".cm-gutters": { border: "none", background: "none", color: "var(--muted)" },
    ".cm-lineNumbers .cm-gutterElement": { minWidth: "2.25rem", padding: "0 0.5rem" },
    ".cm-placeholder": { color: "var(--muted)", fontStyle: "italic" },
    ".cm-specialChar": { color: "var(--bad)" },
    ".cm-refused": { background: "var(--bad-wash)" },
    ".cm-searchMatch": { background: "var(--warn-wash)" },
    ".cm-searchMatch-selected": { background: "var(--warn-wash)", outline: "1px solid" },
    ".cm-panels": { background: "var(--sunk)", color: "inherit", font: "0.8125rem var(--sans)" },
    ".cm-panels-top": { zIndex: 0, borderBottom: "1px solid var(--line)" },
    ".cm-panel.cm-search label": { fontSize: "inherit" },
    ".cm-panel.cm-search input[type=checkbox]": { verticalAlign: "middle" },
    ".cm-panel.cm-search [name=close]": { padding: "0.3rem", color: "inherit" },
    ".cm-textfield, .cm-button, .cm-button:active": control,
  }),
  syntaxHighlighting(
    HighlightStyle.define([
      { tag: tags.keyword, color: "var(--syntax-keyword)" },
      { tag: [tags.string, tags.quote], color: "var(--syntax-string)" },
      { tag: [tags.number, tags.atom], color: "var(--syntax-number)" },
      {
        tag: [tags.definition(tags.variableName), tags.attributeName],
        color: "var(--syntax-name)",
      },
      { tag: [tags.standard(tags.variableName), tags.meta], color: "var(--syntax-type)" },
      { tag: tags.comment, color: "var(--syntax-comment)" },
    ]),
  ),
];
