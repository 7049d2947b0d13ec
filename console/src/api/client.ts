// The API client. Its paths, parameters, bodies and results are typed by the OpenAPI document.
import { sha256 } from "@noble/hashes/sha2.js";
import { bytesToHex, randomBytes } from "@noble/hashes/utils.js";
import createClient from "openapi-fetch";
import type { paths } from "./schema";
import type { ErrorCode, Schemas } from "./types";

/** A failure with a stable code. Branch on `code` or `status`, and never on the message. */
export class ApiError extends Error {
  constructor(
    message: string,
    readonly code: ErrorCode,
    /** The HTTP status, if there was a response. */
    readonly status?: number,
    /** The path of the request's field that was refused, such as `allow[2]`. */
    readonly field?: string,
  ) {
    super(message);
  }
}

export const hasCode = (error: unknown, code: ErrorCode): error is ApiError =>
  error instanceof ApiError && error.code === code;

/** The event that is dispatched on `window` when the sign-in has expired or been revoked. */
export const SIGNED_OUT = "berth-signed-out";

/** The event that is dispatched on `window` after each request that has changed something. */
export const CHANGED = "berth-changed";

/**
 * The name of the console's key, both as a header and in localStorage. Browsers send a cookie to
 * every port of a host, so the server also requires this key, which no other origin can read.
 */
export const CONSOLE_KEY = "x-berth-console";

type Method = "get" | "post" | "put" | "patch" | "delete";

/** The paths that have this method. */
export type Path<M extends Method> = {
  [P in keyof paths]: paths[P][M] extends undefined ? never : P;
}[keyof paths];

type Operation<M extends Method, P extends keyof paths> = NonNullable<paths[P][M]>;

type Json<T> = { content: { "application/json": T } };

type BodyOption<Op> = Op extends { requestBody: Json<infer Body> }
  ? { body: Body }
  : Op extends { requestBody?: undefined }
    ? { body?: never }
    : Op extends { requestBody?: Json<infer Body> }
      ? { body?: Body }
      : never;

/** An operation's `path`, `query` and `header` parameters, and its `body`. */
type Options<Op> = (Op extends { parameters: infer Parameters } ? Parameters : never) &
  BodyOption<Op> & {
    signal?: AbortSignal;
    /** A bearer token to send instead of relying on the cookie. */
    token?: string;
  };

/** The options argument, which can be omitted if the operation requires nothing. */
export type Args<M extends Method, P extends keyof paths, Extra = unknown> =
  Record<never, never> extends Options<Operation<M, P>>
    ? [options?: Options<Operation<M, P>> & Extra]
    : [options: Options<Operation<M, P>> & Extra];

/** The JSON body of an operation's successful response. */
export type Result<M extends Method, P extends keyof paths> =
  Operation<M, P> extends { responses: { 200: Json<infer Body> } } ? Body : undefined;

interface AnyOptions {
  path?: object;
  query?: object;
  header?: object;
  body?: unknown;
  signal?: AbortSignal;
  token?: string;
}

/** The routes that take a body and change nothing. */
const READ_ONLY_POSTS: string[] = [
  "/v1/schedules/preview",
  "/v1/variables/parse",
] satisfies Path<"post">[];

const client = createClient<paths>();

client.use({
  onRequest: ({ request }) =>
    request.headers.set(CONSOLE_KEY, localStorage.getItem(CONSOLE_KEY) ?? ""),
  onResponse: ({ request, response }) => {
    const key = response.headers.get(CONSOLE_KEY);
    if (key) localStorage.setItem(CONSOLE_KEY, key);
    if (response.status === 401 && !request.headers.has("authorization")) {
      dispatchEvent(new Event(SIGNED_OUT));
    }
  },
  onError: () =>
    new ApiError(
      "Cannot reach the server. Check your connection, and that berth is running.",
      "server_unreachable",
    ),
});

function responseError(status: number, body?: Partial<Schemas["ErrorBody"]>): ApiError {
  if (!body?.error?.message) {
    const message = `${location.origin} did not answer like a berth server (HTTP ${status}).`;
    return new ApiError(`${message} Try again in a moment.`, "unexpected_response", status);
  }
  const { code, field } = body.error;
  // The error is shown by its field, so it need not start with the field's path.
  const prefix = field && body.error.message.startsWith(`${field}: `) ? `${field}: ` : "";
  const message = body.error.message.slice(prefix.length);
  return new ApiError(message.charAt(0).toUpperCase() + message.slice(1), code, status, field);
}

/**
 * Sends a request, and throws an `ApiError` if it fails.
 *
 * The callers below check the types. openapi-fetch's own signatures infer the type of the options,
 * so they would accept a misspelled optional parameter or field.
 */
async function send(method: Method, url: string, options: unknown, parseAs: "json" | "stream") {
  const { path, query, header, body, signal, token } = (options ?? {}) as AnyOptions;
  const headers = token === undefined ? {} : { authorization: `Bearer ${token}` };
  const init = { params: { path, query, header }, body, signal, headers, parseAs };
  const { data, error, response } = await client.request(method, url as never, init as never);
  if (!response.ok) throw responseError(response.status, error);
  if (method !== "get" && !READ_ONLY_POSTS.includes(url)) dispatchEvent(new Event(CHANGED));
  return { data, response };
}

const jsonMethod =
  <M extends Method>(method: M) =>
  async <P extends Path<M>>(path: P, ...[options]: Args<M, P>) =>
    (await send(method, path, options, "json")).data as Result<M, P>;

/** For example: `api.get("/v1/sessions/{id}", { path: { id } })`. */
export const api = {
  get: jsonMethod("get"),
  post: jsonMethod("post"),
  put: jsonMethod("put"),
  patch: jsonMethod("patch"),
  delete: jsonMethod("delete"),
  /** A PUT whose result is in the response's headers. */
  putRaw: async <P extends Path<"put">>(path: P, ...[options]: Args<"put", P>) =>
    (await send("put", path, options, "stream")).response,
  /** A GET whose response is not JSON. The caller reads the body. */
  getRaw: async <P extends Path<"get">>(path: P, ...[options]: Args<"get", P>) =>
    (await send("get", path, options, "stream")).response,
};

/** A PUT whose body is a file. It changes nothing that a page shows. */
export async function putFile(url: Path<"put">, path: object, body: Blob, signal: AbortSignal) {
  const headers = { "content-type": "application/octet-stream" };
  const init = { params: { path }, body, bodySerializer: () => body, headers, signal };
  const { error, response } = await client.request("put", url as never, init as never);
  if (!response.ok) throw responseError(response.status, error);
}

const attemptName = (url: string, path: unknown) => `attempt ${JSON.stringify([url, path])}`;

/**
 * A POST with an idempotency key. Repeating it after a failure reuses the key, even after a reload,
 * so the server does not act twice if only its response was lost.
 */
export async function postOnce<P extends Path<"post">>(url: P, ...[options]: Args<"post", P>) {
  const { path, body } = (options ?? {}) as AnyOptions;
  const name = attemptName(url, path);
  const request = bytesToHex(sha256(new TextEncoder().encode(JSON.stringify([body]))));
  const [earlier, earlierKey] = sessionStorage.getItem(name)?.split(" ") ?? [];
  const key = earlier === request ? earlierKey : bytesToHex(randomBytes(16));
  sessionStorage.setItem(name, `${request} ${key}`);
  const withKey = { ...options, header: { "Idempotency-Key": key } };
  const { data } = await send("post", url, withKey, "json");
  sessionStorage.removeItem(name);
  return data as Result<"post", P>;
}

/** The user has given up the failed request, so the same one later is meant anew. */
export const forgetAttempt = (url: Path<"post">, path?: object) =>
  sessionStorage.removeItem(attemptName(url, path));
