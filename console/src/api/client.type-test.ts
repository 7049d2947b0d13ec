// Checks that calls which do not match the OpenAPI document fail to compile. `tsc` is the test:
// this file is never bundled or run.
import { useGet } from "./queries";
import { api, postOnce } from "./client";

const path = { id: "session_1" };

// @ts-expect-error There is no such path.
api.get("/v1/session");
// @ts-expect-error The path does not have this method.
api.delete("/v1/me");
// @ts-expect-error The path parameter is missing.
api.get("/v1/sessions/{id}");
// @ts-expect-error The body is missing.
postOnce("/v1/sessions/{id}/messages", { path });
// @ts-expect-error An optional field is misspelled.
api.post("/v1/sessions", { body: { prompt: "", modle: "" } });
// @ts-expect-error The value is not one of the enum's.
api.post("/v1/environments", { body: { name: "web", network: "all" } });
// @ts-expect-error The route takes no body.
api.post("/v1/sessions/{id}/retry", { path, body: {} });
// @ts-expect-error The response has no such field.
api.get("/v1/me").then((user) => user.name);

export function useWrongly() {
  // @ts-expect-error The path parameter has another name.
  useGet("/v1/sessions/{id}", { path: { session: "session_1" } });
  // @ts-expect-error An optional query parameter is misspelled.
  useGet("/v1/sessions", { query: { shared: true, archive: true } });
}
