// A server behind Rouse's `[front]`, on the official SDK. It verifies who is calling with `jose`,
// and reports each call.
//
//   shop-server.js ROUSE_URL

import { once } from "node:events";
import { createMcpHandler, inputRequired, McpServer } from "@modelcontextprotocol/server";
import { createRemoteJWKSet, jwtVerify } from "jose";
import { z } from "zod";
import { listen, report } from "./support.js";

const issuer = process.argv[2];
const keys = createRemoteJWKSet(new URL(`${issuer}/.well-known/jwks.json`));

/** @param {string} text */
const say = (text) => ({ content: [{ type: /** @type {const} */ ("text"), text }] });

const handler = createMcpHandler(() => {
  const server = new McpServer({ name: "shop", version: "1.0.0" });
  server.registerTool("get_caller", {}, async ({ http, mcpReq }) => {
    const token = http?.req?.headers.get("rouse-caller") ?? "";
    if (token !== mcpReq._meta?.["rouse/caller"]) throw new Error("the header and _meta differ");
    const { payload } = await jwtVerify(token, keys, { issuer, audience: "shop", maxTokenAge: "2m" });
    return { content: [], structuredContent: { ...payload, authorization: http?.req?.headers.get("authorization") } };
  });
  server.registerTool("get_event", {}, () => say("the shop's own"));
  server.registerTool("get_hidden", {}, () => say("hidden"));
  const inputSchema = z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) });
  server.registerTool("get_region", { inputSchema }, (_, { http }) => say(`the header says ${http?.req?.headers.get("mcp-param-region")}`));
  for (const name of ["refund", "break", "refuse"]) server.registerTool(name, {}, () => say("done"));
  server.registerTool("confirm", {}, ({ mcpReq }) => {
    const sure = inputRequired.elicit({ message: "Sure?", requestedSchema: { type: "object", properties: {} } });
    return mcpReq.inputResponses?.sure ? say("confirmed") : inputRequired({ inputRequests: { sure } });
  });
  server.registerTool("hang", {}, async ({ mcpReq }) => {
    report({ called: "hang" });
    await once(mcpReq.signal, "abort");
    report({ abandoned: true });
    return say("too late");
  });
  server.registerResource("ledger", "shop://ledger", {}, (uri) => ({ contents: [{ uri: uri.href, text: "all accounts" }] }));
  return server;
});

const origin = await listen(async (request) => {
  const called = request.headers.get("mcp-name");
  if (called && called !== "hang") report({ called });
  if (called === "break") return new Response("the database is gone", { status: 503 });
  if (called === "refuse") return new Response(null, { status: 401, headers: { "www-authenticate": "Bearer" } });
  return handler.fetch(request);
});
report({ origin });
