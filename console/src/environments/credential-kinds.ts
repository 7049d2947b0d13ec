// The ways in which the proxy can add a secret to a request.
import type { Schemas } from "../api/types";

export type Credential = Schemas["Credential"];
export type Kind = Credential["kind"];

/** The settings of all kinds together, with their defaults. */
export const KIND_DEFAULTS = {
  header: "Authorization",
  prefix: "Bearer",
  username: "",
  parameter: "",
  token_url: "",
  client_id: "",
  scope: "",
  access_key_id: "",
  region: "",
  service: "",
};

interface Description {
  title: string;
  /** What the secret is called. */
  secret: string;
  fields: { name: keyof typeof KIND_DEFAULTS; label: string; example?: string; optional?: true }[];
}

export const KINDS: Record<Kind, Description> = {
  header: {
    title: "In a header",
    secret: "Secret",
    fields: [
      { name: "header", label: "Header" },
      { name: "prefix", label: "Prefix", example: "None", optional: true },
    ],
  },
  basic: {
    title: "As HTTP Basic authentication",
    secret: "Password",
    fields: [{ name: "username", label: "User name", optional: true }],
  },
  query: {
    title: "In a query parameter",
    secret: "Secret",
    fields: [{ name: "parameter", label: "Parameter", example: "api_key" }],
  },
  oauth2: {
    title: "As an OAuth 2 access token",
    secret: "Client secret",
    fields: [
      { name: "token_url", label: "Token URL", example: "https://auth.example.com/token" },
      { name: "client_id", label: "Client id" },
      { name: "scope", label: "Scopes", example: "None", optional: true },
    ],
  },
  sigv4: {
    title: "As an AWS signature",
    secret: "Secret access key",
    fields: [
      { name: "access_key_id", label: "Access key id" },
      { name: "region", label: "Region", example: "us-east-1" },
      { name: "service", label: "Service", example: "s3" },
    ],
  },
};

export function describeKind(credential: Credential): string {
  switch (credential.kind) {
    case "header":
      return `${credential.header}: ${credential.prefix ? `${credential.prefix} ` : ""}…`;
    case "basic":
      return credential.username ? `Basic, as ${credential.username}` : "Basic";
    case "query":
      return `?${credential.parameter}=…`;
    case "oauth2":
      return `OAuth 2, as ${credential.client_id}`;
    case "sigv4":
      return `AWS ${credential.service} in ${credential.region}`;
  }
}
