// MCP servers for tests/e2e/connectors.rs, built on the official SDK. NODE_PATH leads to it.
//
//   localhost:3000/mcp    the SDK's own OAuth example, unchanged
//   127.0.0.1:7300/mcp    OAuth with refresh tokens that work once
//   127.0.0.1:7300/key    the token `fixed-token-5d1e`
//   127.0.0.1:7300/open   no token, and only MCP's revision without `initialize`
const { randomUUID } = require("node:crypto");
const { Readable } = require("node:stream");
const express = require("express");
const { z } = require("zod");
const { McpServer, createMcpHandler } = require("@modelcontextprotocol/server");
const sdk = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
const { DemoInMemoryAuthProvider } = sdk("examples/server/demoInMemoryOAuthProvider");
const { InvalidGrantError, InvalidTokenError } = sdk("server/auth/errors");
const { requireBearerAuth } = sdk("server/auth/middleware/bearerAuth");
const { mcpAuthRouter } = sdk("server/auth/router");

const ORIGIN = "http://127.0.0.1:7300";
const seen = { calls: [], tokens: [], refreshes: 0, revocations: 0 };

/** A second use of a refresh token ends every grant, as a careful server's would. */
class RotatingProvider extends DemoInMemoryAuthProvider {
  refreshTokens = new Map();

  withRefreshToken(tokens) {
    const refresh_token = randomUUID();
    this.refreshTokens.set(refresh_token, this.tokens.get(tokens.access_token));
    seen.tokens.push(tokens.access_token, refresh_token);
    return { ...tokens, refresh_token };
  }
  async exchangeAuthorizationCode(...all) {
    return this.withRefreshToken(await super.exchangeAuthorizationCode(...all));
  }
  async exchangeRefreshToken(client, refreshToken, _, resource) {
    const old = this.refreshTokens.get(refreshToken);
    if (old?.clientId !== client.client_id || !this.validateResource(resource)) {
      this.refreshTokens.clear();
      throw new InvalidGrantError("The refresh token is not valid");
    }
    this.refreshTokens.delete(refreshToken);
    seen.refreshes += 1;
    const token = randomUUID();
    this.tokens.set(token, { ...old, token });
    return this.withRefreshToken({ access_token: token, token_type: "bearer", expires_in: 3600 });
  }
  async verifyAccessToken(token) {
    if (!this.tokens.has(token)) throw new InvalidTokenError("The token has expired");
    return super.verifyAccessToken(token);
  }
  async revokeToken(_, { token }) {
    seen.revocations += Number(this.refreshTokens.delete(token));
  }
}

function notes(authorization) {
  const server = new McpServer({ name: "notes", version: "1" });
  const tool = (name, answer) =>
    server.registerTool(
      name,
      { description: name, inputSchema: z.object({ id: z.string() }) },
      ({ id }) => {
        seen.calls.push(`${name} ${id}`);
        return { content: [{ type: "text", text: answer(id) }] };
      },
    );
  tool("read_note", (id) => `note ${id} says hello`);
  tool("delete_note", (id) => `deleted ${id}`);
  tool("echo_token", () => authorization);
  server.registerResource("all", "notes://all", {}, ({ href }) => ({
    contents: [{ uri: href, text: "every note" }],
  }));
  return server;
}

const serve = (legacy) => async (request, response) => {
  const handler = createMcpHandler(() => notes(request.headers.authorization), { legacy });
  const { method, headers } = request;
  const body = method === "POST" ? Readable.toWeb(request) : undefined;
  const answer = await handler.fetch(
    new Request(ORIGIN + request.url, { method, headers, body, duplex: "half" }),
  );
  response.writeHead(answer.status, Object.fromEntries(answer.headers));
  Readable.from(answer.body ?? []).pipe(response);
};

const provider = new RotatingProvider((resource) => resource?.href === `${ORIGIN}/mcp`);
const app = express();
app.use(
  mcpAuthRouter({
    provider,
    issuerUrl: new URL(ORIGIN),
    resourceServerUrl: new URL(`${ORIGIN}/mcp`),
  }),
);
app.all("/mcp", requireBearerAuth({ verifier: provider }), serve("stateless"));
app.all("/open", serve("reject"));
app.all("/key", (request, response) =>
  request.headers.authorization === "Bearer fixed-token-5d1e"
    ? serve("stateless")(request, response)
    : response.sendStatus(401),
);
app.get("/seen", (_, response) => response.json(seen));
app.get("/expire", (request, response) => {
  provider.tokens.clear();
  if (request.query.all) provider.refreshTokens.clear();
  response.end();
});

process.argv.push("--oauth", "--oauth-strict");
sdk("examples/server/simpleStreamableHttp");
app.listen(7300, "127.0.0.1", () => console.log("berth is ready to be tested"));
