import { expect, test } from "vitest";
import type { Schemas } from "../api/types";
import { modelRequest, type Values, valuesOf } from "./model-request";

const gateway: Schemas["ModelKey"] = {
  scope: "user",
  url: "https://llm.test/a",
  base_url: "https://llm.test/a",
  header: "Authorization",
  prefix: "",
  header_names: ["x-pass"],
};
const request = (edits: Partial<Values>, stored = gateway) =>
  modelRequest({ ...valuesOf(stored), key: " new\n", ...edits }, stored);

test("a new key alone changes nothing else", () => {
  expect(request({})).toMatchObject({
    query: { replace: false, expected_url: gateway.url },
    body: { key: "new", base_url: gateway.url, header: "Authorization", prefix: "" },
  });
});

test("stored headers never follow the key to another host", () => {
  expect(request({ base_url: "LLM.test/b" }).query.replace).toBe(false);
  for (const edits of [
    { base_url: "https://other.test/a" },
    { base_url: "https://llm.test:8443/a" },
    { kind: "anthropic" },
    { kind: "bedrock" },
    { keepsHeaders: false },
  ] as const) {
    expect(request(edits).query.replace).toBe(true);
  }
  expect(request({ kind: "anthropic" }).body.base_url).toBeNull();
  const bedrock = { access_key_id: "A", region: "eu-west-1" };
  const aws = { scope: "user" as const, url: "https://aws.test", bedrock, header_names: [] };
  expect(request({}, aws).query.replace).toBe(false);
  expect(request({ "bedrock.region": "us-east-1" }, aws).query.replace).toBe(true);
});

test("a gateway with no URL is not taken for Anthropic's API", () => {
  expect(() => request({ base_url: " " })).toThrow("gateway's URL");
  expect(() => request({ base_url: "http://llm.test" })).toThrow("https://");
});

test("going back to the usual header is said outright", () => {
  expect(request({ carrier: "x-api-key" }).body).toMatchObject({ header: "x-api-key", prefix: "" });
});

test("headers are read as pasted, and a bad line is not quoted", () => {
  const pasted = "\uFEFF# ours\r\nX-Team : a: b\r\n\r\n";
  expect(request({ headers: pasted }).body.headers).toEqual({ "x-team": "a: b" });
  expect(() => request({ secret_headers: "a: 1\nhunter2" })).toThrow(/^Write line 2 as/);
});
