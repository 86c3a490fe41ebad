// An agent built on the official SDK's client. It lists its tools, makes the event's `calls`, and answers with
// what it saw. The event's `negotiation` is `auto` for the current revision of MCP, or `legacy`.

import { readFileSync } from "node:fs";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { report } from "./support.js";

const { ROUSE_EVENT_FILE = "", ROUSE_MCP_URL = "", ROUSE_MCP_TOKEN } = process.env;
const { calls = [], negotiation = "auto" } = JSON.parse(readFileSync(ROUSE_EVENT_FILE, "utf8")).data;

const client = new Client({ name: "tool-agent", version: "1.0.0" }, { versionNegotiation: { mode: negotiation } });
await client.connect(
  new StreamableHTTPClientTransport(new URL(ROUSE_MCP_URL), {
    requestInit: { headers: { authorization: `Bearer ${ROUSE_MCP_TOKEN}` } },
  }),
);

const { tools } = await client.listTools();
const results = [];
for (const call of calls) results.push(await client.callTool(call));
report({ revision: client.getNegotiatedProtocolVersion(), tools: tools.map((tool) => tool.name), results });
await client.close();
