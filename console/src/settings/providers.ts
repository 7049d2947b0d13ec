// The model providers that berth can connect.
import type { Schemas } from "../api/types";

export type Provider = Schemas["Provider"];

export const PROVIDERS: Record<Provider, string> = {
  anthropic: "Anthropic",
  openai: "OpenAI or a compatible server",
  google: "Google",
  bedrock: "Amazon Bedrock",
  vertex: "Vertex AI",
  foundry: "Microsoft Foundry",
};

export const providerTitle = (provider: Provider) =>
  provider === "openai" ? "OpenAI" : PROVIDERS[provider];

/** The options of a field that may leave the choice to the server. */
export const PROVIDER_OPTIONS: { value: "" | Provider; title: string }[] = [
  { value: "", title: "Automatic" },
  ...(Object.keys(PROVIDERS) as Provider[]).map((value) => ({
    value,
    title: providerTitle(value),
  })),
];
