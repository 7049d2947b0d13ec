// The card for the prices of models.
import { Pencil, Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import { useGet } from "../api/queries";
import type { Schemas } from "../api/types";
import { ActionButton, Button } from "../ui/button";
import { useCommands } from "../ui/commands";
import { TextField } from "../ui/fields";
import { FieldError, useForm } from "../ui/form";
import { type Closable, FormDialog } from "../ui/form-dialog";
import { Card, Loaded } from "../ui/layout";
import { Fold } from "../ui/sections";
import { type Column, Table } from "../ui/table";

type Price = Schemas["ListedPrice"];

const AMOUNTS = { input: "Input", output: "Output", cache_read: "Cache read" };
const AMOUNT_NAMES = Object.keys(AMOUNTS) as (keyof typeof AMOUNTS)[];

const dollars = new Intl.NumberFormat("en", {
  style: "currency",
  currency: "USD",
  maximumFractionDigits: 6,
});

function PriceForm({ known, onClose }: Closable & { known?: Price }) {
  const saved = {
    model: known?.model ?? "",
    input: String(known?.input ?? ""),
    output: String(known?.output ?? ""),
    cache_read: String(known?.cache_read ?? ""),
  };
  const form = useForm(`price ${known?.model}`, saved);
  const submit = async (values: typeof saved) => {
    const amount = (name: keyof typeof AMOUNTS) => {
      const text = values[name].trim().replace(/^\$/, "");
      if (!text || !(Number(text) >= 0)) throw new FieldError(name, "Give a number, such as 2.50");
      return Number(text);
    };
    const [input, output] = [amount("input"), amount("output")];
    const cache_read = values.cache_read.trim() ? amount("cache_read") : input / 10;
    await api.put("/v1/model-prices", { body: { model: values.model, input, output, cache_read } });
  };
  return (
    <FormDialog title="Set a price" {...{ form, submit, onClose }} button="Save price">
      <TextField
        label="Model"
        required
        disabled={!!known}
        hint="The price applies to every model whose name contains this."
        {...form.field("model")}
      />
      <div className="fields">
        {AMOUNT_NAMES.map((name) => (
          <TextField
            key={name}
            label={AMOUNTS[name]}
            inputMode="decimal"
            placeholder={name === "cache_read" ? "A tenth of input" : "$ per million"}
            {...form.field(name)}
          />
        ))}
      </div>
    </FormDialog>
  );
}

const COLUMNS: Column<Price>[] = [
  { title: "Model", cell: ({ model, source }) => (source === "unknown" ? "Any other" : model) },
  ...AMOUNT_NAMES.map((name) => ({
    title: AMOUNTS[name],
    numeric: true,
    cell: (price: Price) => dollars.format(price[name]),
  })),
];

export function Prices({ canEdit }: { canEdit: boolean }) {
  const prices = useGet("/v1/model-prices");
  const [editing, setEditing] = useState<{ known?: Price }>();
  const add = () => setEditing({});
  useCommands([canEdit && { group: "Usage", title: "Set a model's price", run: add }]);
  const buttons = (price: Price) => {
    const { model, source } = price;
    if (source !== "team") return source === "flag" && <small>From the server's flags</small>;
    return (
      <>
        <Button
          kind="ghost"
          small
          icon={Pencil}
          label={`Edit the price of ${model}`}
          onClick={() => setEditing({ known: price })}
        />
        <ActionButton
          kind="ghost"
          small
          icon={Trash2}
          label={`Remove the price of ${model}`}
          run={() => api.delete("/v1/model-prices/{model}", { path: { model } })}
        />
      </>
    );
  };
  const table = (all: Price[], isBuiltIn: boolean) => (
    <Table
      columns={[...COLUMNS, canEdit && !isBuiltIn && { title: "", cell: buttons }]}
      rows={all.filter(({ source }) => (source === "built_in") === isBuiltIn)}
      rowKey={({ source, model }) => `${source} ${model}`}
      empty={null}
    />
  );
  return (
    <Card
      id="prices"
      title="Prices"
      description="What budgets and this page count for a million tokens."
      actions={
        canEdit && (
          <Button icon={Plus} onClick={add}>
            Set a price
          </Button>
        )
      }
    >
      <Loaded from={prices}>
        {(all) => (
          <>
            {table(all, false)}
            <Fold title="Built-in prices">{table(all, true)}</Fold>
          </>
        )}
      </Loaded>
      {editing && <PriceForm {...editing} onClose={() => setEditing(undefined)} />}
    </Card>
  );
}
