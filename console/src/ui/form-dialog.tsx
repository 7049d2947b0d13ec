import type { ComponentProps } from "react";
import { Button } from "./button";
import { Dialog } from "./dialog";
import { Form } from "./form";

export interface Closable {
  onClose: () => void;
}

type Props<T> = Closable & { title: string; wide?: boolean } & ComponentProps<typeof Form<T>>;

/** A form in a dialog, which closes once it has succeeded. Only Cancel drops what was typed. */
export function FormDialog<T>({ title, wide, onClose, submit, ...rest }: Props<T>) {
  const cancel = () => {
    rest.form.discard();
    onClose();
  };
  const perform = async (values: T) => {
    await submit(values);
    onClose();
  };
  return (
    <Dialog isOpen {...{ title, wide, onClose }}>
      <Form {...rest} submit={perform} beside={<Button onClick={cancel}>Cancel</Button>} />
    </Dialog>
  );
}
