// CodeMirror, in a shadow root: only there does it add its styles in a way that the content security
// policy allows. Tab is not bound, so it moves the focus as in any other field.
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { StreamLanguage, type StreamParser } from "@codemirror/language";
import { shell } from "@codemirror/legacy-modes/mode/shell";
import { search, searchKeymap } from "@codemirror/search";
import { Compartment, EditorState } from "@codemirror/state";
import * as cm from "@codemirror/view";
import { type KeyboardEvent, useLayoutEffect, useRef } from "react";
import type { CodeProps } from "./code-editor";
import { theme } from "./code-theme";
import type { ControlProps } from "./fields";

/** Only colours. The server reads the file. */
const variables: StreamParser<unknown> = {
  token(stream) {
    if (stream.sol() && stream.match(/^\s*#.*/)) return "comment";
    if (stream.sol() && stream.match(/^\s*(export\s+)?\w+(?=\s*=)/)) return "def";
    stream.skipToEnd();
    return null;
  },
};

const LANGUAGES = { shell, variables };

/** Ctrl+Enter submits the form. */
const KEYS = [...defaultKeymap, ...historyKeymap, ...searchKeymap].filter(
  ({ key }) => key !== "Mod-Enter",
);

/** When Chromium types over coloured text, it tries to keep the colour with an inline style. */
const replaceSelection = cm.EditorView.domEventHandlers({
  beforeinput({ inputType, data, isComposing }, view) {
    const { selection, readOnly } = view.state;
    if (inputType !== "insertText" || !data || isComposing || readOnly || selection.main.empty)
      return false;
    view.dispatch(view.state.replaceSelection(data), {
      userEvent: "input.type",
      scrollIntoView: true,
    });
    return true;
  },
});

interface Props extends CodeProps {
  label: string;
  value: string;
  onChange: (value: string) => void;
  control: ControlProps;
}

/** An Escape that closes the search must not also close a dialog. */
const keepHandled = (event: KeyboardEvent) => event.defaultPrevented && event.stopPropagation();

export default function CodeView(props: Props) {
  const { label, value, language, rows, placeholder = "", readOnly, errorLine, control } = props;
  const isInvalid = control["aria-invalid"];
  const host = useRef<HTMLDivElement>(null);
  const view = useRef<cm.EditorView>(null);
  const options = useRef(new Compartment()).current;
  const latest = useRef(props);
  latest.current = props;
  /** The value that the editor has. Its own text may differ, in its line endings. */
  const shown = useRef(value);

  useLayoutEffect(() => {
    const element = host.current!;
    const root = element.shadowRoot ?? element.attachShadow({ mode: "open" });
    const editor = new cm.EditorView({
      root,
      parent: root,
      doc: shown.current,
      extensions: [
        cm.lineNumbers(),
        cm.highlightSpecialChars(),
        cm.keymap.of(KEYS),
        cm.EditorView.lineWrapping,
        cm.EditorView.clipboardInputFilter.of((text) => text.replace(/^\uFEFF/, "")),
        cm.EditorView.updateListener.of(({ docChanged, state, transactions }) => {
          if (!docChanged || transactions.every((it) => it.isUserEvent("set"))) return;
          shown.current = state.doc.toString();
          latest.current.onChange(shown.current);
        }),
        replaceSelection,
        history(),
        search({ top: true }),
        StreamLanguage.define(LANGUAGES[language]),
        theme,
        options.of([]),
      ],
    });
    view.current = editor;
    // A label, a description and a form's request for the focus all stop at a shadow root.
    const { id, "aria-describedby": notes } = latest.current.control;
    const description = [document.getElementById(notes)].filter((it) => !!it);
    Object.assign(editor.contentDOM, { ariaDescribedByElements: description });
    element.focus = () => {
      element.scrollIntoView({ block: "nearest" });
      editor.focus();
    };
    const caption = document.querySelector<HTMLElement>(`label[for="${id}"]`);
    if (caption) caption.onclick = () => editor.focus();
    return () => editor.destroy();
  }, [language, options]);

  useLayoutEffect(() => {
    const editor = view.current!;
    if (value === shown.current) return;
    shown.current = value;
    const changes = { from: 0, to: editor.state.doc.length, insert: value };
    editor.dispatch({ changes, userEvent: "set" });
  }, [value]);

  useLayoutEffect(() => {
    const editor = view.current!;
    const { doc } = editor.state;
    const line = errorLine && errorLine <= doc.lines ? doc.line(errorLine) : undefined;
    const mark = cm.Decoration.line({ class: "cm-refused" });
    const extensions = [
      EditorState.readOnly.of(!!readOnly),
      cm.placeholder(readOnly ? "" : placeholder),
      cm.EditorView.contentAttributes.of({
        "aria-label": label,
        "aria-invalid": String(isInvalid),
        tabindex: "0",
        style: `min-height: ${rows * 1.3}rem`,
      }),
      cm.EditorView.decorations.of(cm.Decoration.set(line ? mark.range(line.from) : [])),
    ];
    editor.dispatch({
      effects: options.reconfigure(extensions),
      ...(line && { selection: { anchor: line.from }, scrollIntoView: true }),
    });
  }, [label, rows, placeholder, readOnly, isInvalid, errorLine, language, options]);

  return <div ref={host} id={control.id} aria-invalid={isInvalid} onKeyDown={keepHandled} />;
}
