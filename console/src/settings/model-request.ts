// Turns the model key's form into a request, and a stored key into the form's values.
import type { Schemas } from "../api/types";

type Stored = Schemas["ModelKey"] | undefined;

export type Values = ReturnType<typeof valuesOf>;

const refuse = (field: keyof Values, message: string) =>
  Object.assign(new Error(message), { field });

function carrierOf(stored: Stored): "x-api-key" | "bearer" | "other" {
  const header = (stored?.header ?? "x-api-key").toLowerCase();
  if (header === "x-api-key" && !stored?.prefix) return header;
  return header === "authorization" && (stored?.prefix ?? "Bearer") === "Bearer"
    ? "bearer"
    : "other";
}

const kindOf = (stored: Stored): "bedrock" | "gateway" | "anthropic" =>
  stored?.bedrock ? "bedrock" : stored?.base_url ? "gateway" : "anthropic";

export const valuesOf = (stored: Stored) => ({
  kind: kindOf(stored),
  base_url: stored?.base_url ?? "",
  key: "",
  "bedrock.access_key_id": stored?.bedrock?.access_key_id ?? "",
  "bedrock.region": stored?.bedrock?.region ?? "",
  carrier: carrierOf(stored),
  header: stored?.header ?? "",
  prefix: stored?.prefix ?? "",
  headers: "",
  secret_headers: "",
  keepsHeaders: true,
});

function baseUrl({ kind, base_url }: Values): string | null {
  const text = base_url.trim();
  if (kind === "anthropic" || !text) return null;
  return text.includes("://") ? text : `https://${text}`;
}

const originOf = (url?: string | null) => (url && URL.canParse(url) ? new URL(url).origin : url);

/** Whether the key would go to the host that the stored one does. */
export const isSameHost = (values: Values, stored: Stored) =>
  !!stored &&
  values.kind === kindOf(stored) &&
  (originOf(baseUrl(values)) ?? null) === (originOf(stored.base_url) ?? null) &&
  (!stored.bedrock || stored.bedrock.region === values["bedrock.region"].trim());

/** An error gives only the line's number, because its text may be secret. */
function parseHeaders(values: Values, field: "headers" | "secret_headers") {
  const headers = new Map<string, string>();
  for (const [index, text] of values[field].split("\n").entries()) {
    const line = text.trim();
    if (!line || line.startsWith("#")) continue;
    const [, name, value] = /^([\w.-]+)\s*:\s*(.*)$/.exec(line) ?? [];
    if (!name) throw refuse(field, `Write line ${index + 1} as Name: value`);
    if (headers.has(name.toLowerCase())) throw refuse(field, `${name} is given twice.`);
    headers.set(name.toLowerCase(), value!);
  }
  return Object.fromEntries(headers);
}

function carrier(values: Values, stored: Stored, replace: boolean) {
  if (values.kind === "bedrock") return {};
  if (values.carrier === "bearer") return { header: "Authorization", prefix: "Bearer" };
  if (values.carrier === "other") {
    if (!values.header.trim()) throw refuse("header", "Give the header's name.");
    return { header: values.header.trim(), prefix: values.prefix.trim() };
  }
  // Unless it is replaced, a stored key keeps each setting that the request leaves out.
  return replace || carrierOf(stored) === "x-api-key" ? {} : { header: "x-api-key", prefix: "" };
}

/** The key is always typed again, and stored headers are kept only for the same host. */
export function modelRequest(values: Values, stored: Stored) {
  const base_url = baseUrl(values);
  if (values.kind === "gateway" && !base_url) throw refuse("base_url", "Give the gateway's URL.");
  if (base_url && !(/^https:/i.test(base_url) && URL.canParse(base_url))) {
    throw refuse("base_url", "Give a URL that starts with https://");
  }
  const replace = !(values.keepsHeaders && isSameHost(values, stored));
  const bedrock = {
    access_key_id: values["bedrock.access_key_id"].trim(),
    region: values["bedrock.region"].trim(),
  };
  return {
    query: { replace, expected_url: stored?.url ?? "" },
    body: {
      key: values.key.trim(),
      base_url,
      bedrock: values.kind === "bedrock" ? bedrock : null,
      ...carrier(values, stored, replace),
      headers: parseHeaders(values, "headers"),
      secret_headers: parseHeaders(values, "secret_headers"),
    },
  };
}
