// Turns the model key's form into a request, and a stored key into the form's values.
import type { Schemas } from "../api/types";
import type { Provider } from "./providers";

type Stored = Schemas["ModelKey"] | undefined;

export type Values = ReturnType<typeof valuesOf>;

const refuse = (field: keyof Values, message: string) =>
  Object.assign(new Error(message), { field });

const awsLoginOf = (stored: Stored): "api_key" | "access_key" | "host_role" =>
  stored?.bedrock?.host_role
    ? "host_role"
    : stored?.bedrock?.access_key_id
      ? "access_key"
      : "api_key";

export const valuesOf = (stored: Stored, provider: Provider = "anthropic") => ({
  provider: stored?.provider ?? provider,
  isForTeam: stored?.scope === "org",
  base_url: stored?.base_url ?? "",
  key: "",
  awsLogin: awsLoginOf(stored),
  "bedrock.access_key_id": stored?.bedrock?.access_key_id ?? "",
  "bedrock.region": stored?.bedrock?.region ?? "",
  "vertex.project": stored?.vertex?.project ?? "",
  "vertex.region": stored?.vertex?.region ?? "",
  model: stored?.model ?? "",
  context_tokens: "",
  free: stored?.free ?? false,
  prefer: stored?.preferred ?? false,
  skipsCheck: false,
  header: stored?.header ?? "",
  prefix: stored?.prefix ?? "",
  headers: "",
  secret_headers: "",
  keepsHeaders: true,
});

/** An address on this machine, with no scheme, is taken to have no TLS. */
function baseUrl({ base_url }: Values): string | null {
  const text = base_url.trim();
  if (!text || text.includes("://")) return text || null;
  return `${/^(localhost|127\.[\d.]+|\[::1])(:|\/|$)/i.test(text) ? "http" : "https"}://${text}`;
}

const originOf = (url?: string | null) => (url && URL.canParse(url) ? new URL(url).origin : url);

/** Whether the key would go to the host that the stored one does. */
export const isSameHost = (values: Values, stored: Stored) =>
  !!stored &&
  (originOf(baseUrl(values)) ?? null) === (originOf(stored.base_url) ?? null) &&
  (!stored.bedrock || stored.bedrock.region === values["bedrock.region"].trim());

export const usesHostRole = ({ provider, awsLogin }: Values) =>
  provider === "bedrock" && awsLogin === "host_role";

/** Whether the key is sent in a header, and does not sign requests. */
export const hasKeyHeader = ({ provider, awsLogin }: Values) =>
  provider !== "bedrock" || awsLogin !== "access_key";

/** The server keeps a setting that a request leaves out, so removing one replaces them all. */
const replaces = (values: Values, stored: Stored) =>
  !values.keepsHeaders ||
  !isSameHost(values, stored) ||
  (!!stored?.header && !values.header.trim());

/** Whether an empty field for the key means the stored one. */
export const canKeepKey = (values: Values, stored: Stored) =>
  !!stored?.has_key && !replaces(values, stored) && values.awsLogin === awsLoginOf(stored);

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

/** The stored key and headers are kept only for the same host. */
export function modelRequest(values: Values, stored: Stored) {
  const { provider, awsLogin } = values;
  const text = (name: keyof Values) => String(values[name]).trim() || undefined;
  const base_url = baseUrl(values);
  if (provider === "foundry" && !base_url) throw refuse("base_url", "Give the resource's URL.");
  if (base_url && !(/^https?:/i.test(base_url) && URL.canParse(base_url))) {
    throw refuse("base_url", "Give a URL that starts with https:// or http://");
  }
  const key = usesHostRole(values) ? undefined : text("key");
  const bedrock = {
    region: text("bedrock.region") ?? "",
    access_key_id: awsLogin === "access_key" ? text("bedrock.access_key_id") : undefined,
    host_role: awsLogin === "host_role",
  };
  const vertex = { project: text("vertex.project"), region: text("vertex.region") ?? "global" };
  const tokens = text("context_tokens")?.replaceAll(",", "");
  if (tokens && !/^\d{1,9}$/.test(tokens)) throw refuse("context_tokens", "Give a whole number.");
  const header = hasKeyHeader(values) ? text("header") : undefined;
  return {
    query: {
      replace: replaces(values, stored),
      expected_url: stored?.url ?? "",
      keep_key: !key && canKeepKey(values, stored),
      prefer: values.prefer,
      no_verify: values.skipsCheck,
    },
    body: {
      provider,
      key,
      base_url,
      bedrock: provider === "bedrock" ? bedrock : null,
      vertex: provider === "vertex" ? vertex : null,
      model: text("model") ?? "",
      context_tokens: tokens ? Number(tokens) : undefined,
      free: !!base_url && provider !== "foundry" && values.free,
      header,
      prefix: header && (text("prefix") ?? (stored?.prefix == null ? undefined : "")),
      headers: parseHeaders(values, "headers"),
      secret_headers: parseHeaders(values, "secret_headers"),
    },
  };
}
