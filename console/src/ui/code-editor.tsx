// A field for a script or a file. CodeMirror is loaded on demand, from code-view.tsx.
import "./code-editor.css";
import { FileUp } from "lucide-react";
import { lazy, useRef } from "react";
import { Button } from "./button";
import { Field, type Labelled } from "./fields";
import type { Binding } from "./form";
import { OnDemand } from "./layout";
import { showError } from "./toast";

const CodeView = lazy(() => import("./code-view"));

/** More than any script, prompt or variables file may have. */
const MAX_FILE_BYTES = 2 ** 20;

/** Reads a file as the command line does: as UTF-8, without a byte-order mark or CRLF. */
async function readText(file: File): Promise<string> {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is larger than 1 MiB.`);
  const bytes = await file.arrayBuffer();
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes).replaceAll("\r\n", "\n");
  } catch {
    throw new Error(`${file.name} is not UTF-8 text. Save it as UTF-8.`);
  }
}

export interface CodeProps {
  language: "shell" | "variables";
  /** The least height, in lines. */
  rows: number;
  placeholder?: string;
  readOnly?: boolean;
  /** The line that the error is about, counted from 1. */
  errorLine?: number;
}

type Props = Labelled & Binding<string> & CodeProps & { onFile?: (text: string) => void };

export function CodeField({ hint, remedy, error, onFile, ...props }: Props) {
  const picker = useRef<HTMLInputElement>(null);
  const load = async (file: File) => {
    const text = await readText(file);
    props.onChange(text);
    onFile?.(text);
  };
  return (
    <div className="code-field">
      <Field {...{ label: props.label, hint, remedy, error }}>
        {(control) => (
          <div className="code-frame" style={{ minHeight: `${props.rows * 1.3 + 1.125}rem` }}>
            <OnDemand>
              <CodeView {...props} control={control} />
            </OnDemand>
          </div>
        )}
      </Field>
      {!props.readOnly && (
        <Button
          kind="ghost"
          small
          icon={FileUp}
          label={`Choose a file for the ${props.label.toLowerCase()}`}
          onClick={() => picker.current?.click()}
        >
          Choose a file
        </Button>
      )}
      <input
        type="file"
        hidden
        ref={picker}
        onChange={({ target }) => {
          if (target.files?.[0]) load(target.files[0]).catch(showError);
          target.value = "";
        }}
      />
    </div>
  );
}
