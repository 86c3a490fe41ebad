// A server on stdio with two tools like a code forge's. It notes each call in calls.jsonl.
// Number 404 does not exist, and number 500 makes it die in mid-call.

import { appendFileSync } from "node:fs";
import { McpServer } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";

/** @param {{number: number}} input */
function act(input) {
  appendFileSync("calls.jsonl", `${JSON.stringify(input)}\n`);
  if (input.number === 500) process.exit(1);
  const isError = input.number === 404;
  const text = isError ? `no such pull request for ${process.env.FORGE_KEY}` : "done";
  return { isError, content: [{ type: /** @type {const} */ ("text"), text }] };
}

serveStdio(() => {
  const server = new McpServer({ name: "forge", version: "1.0.0" });
  const comment = z.strictObject({ repo: z.string(), number: z.int(), body: z.string() });
  const label = z.strictObject({ number: z.int(), labels: z.array(z.string()) });
  server.registerTool("comment", { inputSchema: comment }, act);
  server.registerTool("label", { inputSchema: label }, act);
  return server;
});
