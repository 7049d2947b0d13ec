// The editor for variables.
import { type ReactNode, useState } from "react";
import { Button } from "../ui/button";
import { CodeField } from "../ui/code-editor";
import type { Binding } from "../ui/form";
import { parseVariables, type VariablesText } from "./variables";

type Props = Binding<VariablesText> & { hint: ReactNode; rows: number; readOnly?: boolean };

/** Use it with `variablesSetting`. */
export function VariablesField({ value, onChange, ...props }: Props) {
  // A chosen file is checked at once, and typed text when it is saved.
  const [refusedFile, setRefusedFile] = useState<{ text: string; error: Error }>();
  const error = props.error ?? (refusedFile?.text === value.text ? refusedFile.error : undefined);
  const onFile = (text: string) => {
    onChange({ text, others: {} });
    parseVariables(text).catch((error: Error) => setRefusedFile({ text, error }));
  };
  const remove = (name: string) => {
    const others = Object.entries(value.others).filter(([other]) => other !== name);
    onChange({ ...value, others: Object.fromEntries(others) });
  };
  return (
    <>
      <CodeField
        {...props}
        label="Variables"
        language="variables"
        placeholder="Such as: NODE_ENV=test"
        value={value.text}
        onChange={(text) => onChange({ ...value, text })}
        onFile={onFile}
        error={error}
        errorLine={Number(/^Line (\d+):/.exec(error?.message ?? "")?.[1]) || undefined}
      />
      {Object.entries(value.others).map(([name, text]) => (
        <div className="callout" key={name}>
          <span>
            <code>{name}</code> cannot be written as a line of a file, so it is kept as it is:{" "}
            <code>{JSON.stringify(text).slice(0, 200)}</code>
          </span>
          {!props.readOnly && (
            <Button small label={`Remove ${name}`} onClick={() => remove(name)}>
              Remove
            </Button>
          )}
        </div>
      ))}
    </>
  );
}
