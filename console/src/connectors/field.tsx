// Choosing connectors for a session, an environment or a routine.
import { Link } from "wouter";
import { useGet } from "../api/queries";
import { ErrorText } from "../ui/error";
import { Checkbox } from "../ui/fields";
import type { Binding } from "../ui/form";
import type { Setting } from "../ui/settings";
import "./connectors.css";

export const connectorsSetting: Setting<string[] | null | undefined, string[]> = {
  show: (names) => names ?? [],
  read: (names) => names,
};

interface Props extends Binding<string[]> {
  hint: string;
  /** Those that the environment gives anyway. */
  inherited?: string[];
}

export function ConnectorsField({ name, value, onChange, error, hint, inherited = [] }: Props) {
  const mine = useGet("/v1/connectors").data;
  const names = new Set([...(mine ?? []).map((one) => one.name), ...value, ...inherited]);
  const box = (connector: string) => {
    const own = mine?.find((one) => one.name === connector);
    const problem = own ? own.error && "Signed out" : mine && "You have not added it";
    const isInherited = inherited.includes(connector) && !value.includes(connector);
    const others = value.filter((other) => other !== connector);
    return (
      <Checkbox
        key={connector}
        name={name}
        label={connector}
        hint={problem || (isInherited && "From the environment")}
        disabled={isInherited}
        value={isInherited || value.includes(connector)}
        onChange={(isOn) => onChange(isOn ? [...others, connector].sort() : others)}
      />
    );
  };
  return (
    <fieldset className="connector-field">
      <legend>Connectors</legend>
      {names.size > 0 && <div className="connector-boxes">{[...names].sort().map(box)}</div>}
      {error && (
        <div className="field-error" role="alert">
          <ErrorText error={error} />
        </div>
      )}
      <small>
        {hint} <Link href="/settings#connectors">Add one in Settings</Link>.
      </small>
    </fieldset>
  );
}
