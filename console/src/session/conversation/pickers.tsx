// The menus that choose the model and the permission mode of the next turn.
import { Menu } from "@base-ui/react/menu";
import { Check, ChevronDown } from "lucide-react";
import { type ReactNode, useState } from "react";
import type { Schemas, Session } from "../../api/types";
import { Button } from "../../ui/button";
import { useCommands } from "../../ui/commands";
import { Dialog } from "../../ui/dialog";
import { TextField } from "../../ui/fields";
import { Form, useForm } from "../../ui/form";
import { showError } from "../../ui/toast";
import { type Choice, modelsOf, modelTitle, modesOf, modeTitle, modeValue } from "./choices";

interface PickerProps {
  label: string;
  title: string;
  value: string;
  choices: Choice[];
  onChange: (value: string) => Promise<unknown>;
  children?: ReactNode;
}

function Picker({ label, title, value, choices, onChange, children }: PickerProps) {
  return (
    <Menu.Root>
      <Menu.Trigger
        render={
          <Button kind="ghost" small className="picker" label={`${label}: ${title}`}>
            <span className="truncate">{title}</span>
            <ChevronDown aria-hidden />
          </Button>
        }
      />
      <Menu.Portal>
        <Menu.Positioner className="positioner" side="top" align="start" sideOffset={4}>
          <Menu.Popup className="popup">
            <Menu.RadioGroup
              value={value}
              onValueChange={(next) => onChange(next).catch(showError)}
            >
              {choices.map((choice) => (
                <Menu.RadioItem
                  key={choice.value}
                  value={choice.value}
                  className="menu-item picker-item"
                  closeOnClick
                >
                  <span>
                    {choice.title} {choice.hint && <small>{choice.hint}</small>}
                  </span>
                  {choice.value === value && <Check aria-hidden />}
                </Menu.RadioItem>
              ))}
            </Menu.RadioGroup>
            {children}
          </Menu.Popup>
        </Menu.Positioner>
      </Menu.Portal>
    </Menu.Root>
  );
}

type Change = (settings: Schemas["AgentSettings"]) => Promise<unknown>;

function OtherModel({ change, onClose }: { change: Change; onClose: () => void }) {
  const form = useForm("other model", { model: "" });
  return (
    <Dialog title="Use another model" isOpen onClose={onClose}>
      <Form
        form={form}
        button="Use it"
        submit={({ model }) => change({ model: model.trim() }).then(onClose)}
      >
        <TextField
          label="Model"
          hint="Its id at your provider."
          code
          required
          {...form.field("model")}
        />
      </Form>
    </Dialog>
  );
}

export function Pickers({ session, change }: { session: Session; change: Change }) {
  const [isAsking, setAsking] = useState(false);
  const [model, mode] = [session.model ?? "default", modeValue(session.permission_mode)];
  const [models, modes] = [modelsOf(session.agent), modesOf(session.agent)];
  const isListed = models.some((choice) => choice.value === model);
  const group = "Conversation";
  useCommands([
    ...modes
      .filter((it) => it.value !== mode)
      .map(({ value, title }) => ({
        title: `Change the mode to ${title}`,
        group,
        run: () => change({ permission_mode: value }),
      })),
    ...models
      .filter((it) => it.value !== model)
      .map(({ value, title }) => ({
        title: `Change the model to ${title}`,
        group,
        run: () => change({ model: value }),
      })),
  ]);
  return (
    <>
      <Picker
        label="Mode"
        title={modeTitle(mode)}
        value={mode}
        choices={modes}
        onChange={(permission_mode) => change({ permission_mode })}
      />
      <Picker
        label="Model"
        title={modelTitle(model)}
        value={model}
        choices={isListed ? models : [...models, { value: model, title: modelTitle(model) }]}
        onChange={async (next) => next === model || change({ model: next })}
      >
        <Menu.Separator className="menu-separator" />
        <Menu.Item className="menu-item" onClick={() => setAsking(true)}>
          Another model…
        </Menu.Item>
      </Picker>
      {isAsking && <OtherModel change={change} onClose={() => setAsking(false)} />}
    </>
  );
}
