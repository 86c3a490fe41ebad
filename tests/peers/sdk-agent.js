// An agent's app, built on the official SDK. It lists the tools, and makes each call in turn.
//
//   sdk-agent.js [--rouse PROGRAM] [--legacy] [--answer JSON] [TOOL ARGUMENTS]...
//
// With --rouse it starts `PROGRAM mcp`. Otherwise it goes to ROUSE_MCP_URL, with ROUSE_MCP_TOKEN.
// With --answer it offers elicitation, and gives that answer to each question.

import { parseArgs } from "node:util";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { report } from "./support.js";

const { positionals: calls, values: options } = parseArgs({
  allowPositionals: true,
  options: {
    rouse: { type: "string" },
    legacy: { type: "boolean", default: false },
    answer: { type: "string" },
  },
});
const { answer, rouse } = options;

const client = new Client(
  { name: "sdk-agent", version: "1.0.0" },
  {
    versionNegotiation: { mode: options.legacy ? "legacy" : { pin: "2026-07-28" } },
    capabilities: answer ? { elicitation: { form: {} } } : {},
  },
);
if (answer) {
  client.setRequestHandler("elicitation/create", ({ params }) => {
    report({ question: params.message });
    return JSON.parse(answer);
  });
}

await client.connect(
  rouse
    ? new StdioClientTransport({ command: rouse, args: ["mcp"] })
    : new StreamableHTTPClientTransport(new URL(process.env.ROUSE_MCP_URL ?? ""), {
        requestInit: { headers: { authorization: `Bearer ${process.env.ROUSE_MCP_TOKEN}` } },
      }),
);

const { tools } = await client.listTools();
report({ tools: tools.map(({ name }) => name) });
for (let at = 0; at < calls.length; at += 2) {
  const result = await client.callTool({ name: calls[at], arguments: JSON.parse(calls[at + 1]) });
  report({ [result.isError ? "refused" : "result"]: result.structuredContent ?? result.content });
}
await client.close();
