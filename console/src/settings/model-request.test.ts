import { expect, test } from "vitest";
import type { Schemas } from "../api/types";
import { modelRequest, type Values, valuesOf } from "./model-request";

const gateway: Schemas["ModelKey"] = {
  scope: "user",
  provider: "anthropic",
  has_key: true,
  free: false,
  preferred: false,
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

test("the stored key and headers never go to another host", () => {
  expect(request({ base_url: "LLM.test/b", key: "" }).query).toMatchObject({
    replace: false,
    keep_key: true,
  });
  for (const edits of [
    { base_url: "https://other.test/a" },
    { base_url: "https://llm.test:8443/a" },
    { base_url: "http://llm.test/a" },
    { base_url: "" },
    { keepsHeaders: false },
    { header: "" },
  ] as const) {
    expect(request({ key: "", ...edits }).query).toMatchObject({ replace: true, keep_key: false });
  }
  const bedrock = { access_key_id: "A", region: "eu-west-1" };
  const aws = { ...gateway, provider: "bedrock" as const, base_url: null, header: null, bedrock };
  expect(request({}, aws).query.replace).toBe(false);
  expect(request({ "bedrock.region": "us-east-1" }, aws).query.replace).toBe(true);
  expect(request({ awsLogin: "host_role" }, aws)).toMatchObject({
    query: { keep_key: false },
    body: { key: undefined, bedrock: { access_key_id: undefined, host_role: true } },
  });
});

test("an address on this machine has no TLS unless it says so", () => {
  expect(request({ base_url: "localhost:8080" }).body.base_url).toBe("http://localhost:8080");
  expect(request({ base_url: "localhost.test" }).body.base_url).toBe("https://localhost.test");
  expect(() => request({ base_url: "ftp://llm.test" })).toThrow("https://");
  expect(() => request({ provider: "foundry", base_url: " " })).toThrow("resource's URL");
});

test("headers are read as pasted, and a bad line is not quoted", () => {
  const pasted = "\uFEFF# ours\r\nX-Team : a: b\r\n\r\n";
  expect(request({ headers: pasted }).body.headers).toEqual({ "x-team": "a: b" });
  expect(() => request({ secret_headers: "a: 1\nhunter2" })).toThrow(/^Write line 2 as/);
});
