// The field that chooses an agent.
import type { ComponentProps } from "react";
import { agentTitle, BUILT_IN } from "./agent-traits";
import { useGet } from "./api/queries";
import { SelectField } from "./ui/fields";

type Props = Omit<ComponentProps<typeof SelectField<string>>, "label" | "options"> & {
  /** The title of the empty value, if that is allowed. */
  unset?: string;
};

/** Offers the built-in agents, those that were added, and its value even if that was removed. */
export function AgentField({ unset, ...field }: Props) {
  const listed = useGet("/v1/agents").data?.map(({ name }) => name) ?? [];
  const names = new Set([...BUILT_IN.keys(), ...listed, field.value].filter(Boolean));
  const options = [...names].map((value) => ({
    value,
    title: agentTitle(value),
  }));
  if (unset) options.unshift({ value: "", title: unset });
  return <SelectField {...field} label="Agent" options={options} />;
}
