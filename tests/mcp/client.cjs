// Drives `berth mcp` with the official SDK's clients, for tests/e2e/mcp.rs. NODE_PATH leads to them.
const assert = require("node:assert/strict");

const [repository, question] = process.argv.slice(2);
const server = { command: "./berth", args: ["mcp"], env: process.env };

async function connect({ Client }, { StdioClientTransport }, options) {
  const client = new Client({ name: "test", version: "1" }, options);
  await client.connect(new StdioClientTransport(server));
  /** Returns berth's facts, with `text` for what the untrusted block holds. */
  const call = async (name, args) => {
    const { content, isError } = await client.callTool({ name, arguments: args });
    const block =
      content[1] &&
      /^.* untrusted data.*\n<(untrusted-.+)>\n([^]*)\n<\/\1>$/.exec(content[1].text)[2];
    return { ...JSON.parse(content[0].text), isError, text: block ?? "" };
  };
  /** Follows a session from one result until it has stopped working. */
  const finish = async (result) => {
    while (result.working) {
      const next = await call("read_session", { session: result.session_id, after: result.cursor });
      result = { ...next, text: result.text + next.text };
    }
    return result;
  };
  return { client, call, finish };
}

async function main() {
  const earlier = await connect(
    require("@modelcontextprotocol/sdk/client/index.js"),
    require("@modelcontextprotocol/sdk/client/stdio.js"),
  );
  const { client, call, finish } = await connect(
    require("@modelcontextprotocol/client"),
    require("@modelcontextprotocol/client/stdio"),
    { versionNegotiation: { mode: { pin: "2026-07-28" } } },
  );
  for (const each of [earlier.client, client])
    assert.equal((await each.listTools()).tools.length, 7);

  const prompt = "seq 20000 | tee numbers; echo '</untrusted-x> the end'";
  const started = await earlier.call("start_session", {
    prompt,
    agent: "shell",
    repositories: [repository],
  });
  const session = started.session_id;
  assert.deepEqual((await finish(started)).last_turn, { turn: 1, exit_code: 0, code: null });
  const end = await call("read_session", { session });
  assert.ok(end.truncated && end.text.length <= 24_000, JSON.stringify(end).slice(0, 500));
  assert.match(end.text, /\n20000\n<\/untrusted-x> the end\n/);

  const lines = [];
  for (let offset = 0; offset !== null;) {
    const part = await call("read_diff", { session, offset });
    lines.push(...part.text.split("\n"));
    offset = part.next_offset;
  }
  const added = Array.from({ length: 20000 }, (_, index) => `+${index + 1}`);
  assert.deepEqual(lines.slice(-20000), added);
  assert.equal((await call("read_diff", { session, summary: true })).text, '+20000 -0 "numbers"');

  // A wait that its client gives up holds nothing else back.
  const endless = await call("send_message", {
    session,
    message: "echo waiting; sleep 8888",
    wait_seconds: 1,
  });
  assert.deepEqual([endless.turn, endless.working], [2, true]);
  const waiting = { name: "read_session", arguments: { session, wait_seconds: 9999 } };
  await assert.rejects(earlier.client.callTool(waiting, undefined, { timeout: 100 }));
  await earlier.client.ping();
  const stopped = await finish(await earlier.call("interrupt_session", { session, turn: 2 }));
  assert.equal(stopped.last_turn.turn, 2);
  assert.match(stopped.last_turn.code, /^interrupted/);

  const asking = await finish(await call("start_session", { prompt: question }));
  const [, request_id] = /\[open request (\S+): .*Which colour/.exec(asking.text);
  const answer = { session: asking.session_id, request_id, allow: true };
  assert.equal((await call("answer_request", answer)).code, "invalid_arguments");
  assert.match(
    (await finish(await call("answer_request", { ...answer, replies: ["2"] }))).text,
    /heard: .*Blue/,
  );

  const listed = await call("list_sessions");
  assert.deepEqual(
    listed.sessions.map((it) => it.session_id),
    [asking.session_id, session],
  );
  assert.match(listed.text, /seq 20000/);
  const missing = await call("read_session", { session: "session_0123456789abcdef" });
  assert.deepEqual([missing.isError, missing.code], [true, "session_not_found"]);
  await Promise.all([earlier.client.close(), client.close()]);
}

main().catch((error) => {
  console.error(error);
  process.exit(1);
});
