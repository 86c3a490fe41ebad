// A server with tools and events, built on the official SDK.
//
//   tool-server.js [--port N]
//   tool-server.js --stdio
//
// It notes its start in starts.txt, and what its tools do in notes.txt. `add_note` emits `note.added`.

import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { EventsExtension } from "@modelcontextprotocol/server/ext/events";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";
import { listen, report } from "./support.js";

const { values: options } = parseArgs({
  options: { port: { type: "string", default: "0" }, stdio: { type: "boolean", default: false } },
});

const events = new EventsExtension({ getPrincipal: () => "tester" });
const added = events.registerEvent("note.added", {
  description: "A note was added.",
  payloadSchema: z.looseObject({}),
  emitOnly: true,
  replay: false,
});

/** @param {string} line */
const note = (line) => appendFileSync("notes.txt", `${line}\n`);
/** @param {string} text */
const say = (text) => ({ content: [{ type: /** @type {const} */ ("text"), text }] });
const annotations = { readOnlyHint: true };

function newServer() {
  const server = new McpServer({ name: "tool-server", version: "1.0.0" }, { extensions: [events] });
  const region = z.object({ region: z.string().meta({ "x-mcp-header": "Region" }) });
  server.registerTool("get_weather", { inputSchema: region, annotations }, ({ region }) => say(`Rain in ${region}`));
  server.registerTool("get_much", { annotations }, () => say("x".repeat(100_000)));
  server.registerTool("get_refused", { annotations }, () => {
    console.error(`\u001b[2Jthe key ${process.env.KEY} is wrong`);
    throw new Error(`the key ${process.env.KEY} is wrong`);
  });
  server.registerTool("add_note", { inputSchema: z.looseObject({ text: z.string() }) }, async ({ text }) => {
    note(text);
    await added.emit({ eventId: text, data: {} });
    return say("noted");
  });
  server.registerTool("hang", {}, async (context) => {
    note("hanging");
    await once(context.mcpReq.signal, "abort");
    note("cancelled");
    return say("");
  });
  server.registerTool("crash", {}, () => {
    note("crashing");
    process.exit(1);
  });
  return server;
}

appendFileSync("starts.txt", `${process.pid}\n`);
if (options.stdio) {
  serveStdio(newServer);
} else {
  const mcp = createMcpHandler(newServer);
  report({ origin: await listen((request) => mcp.fetch(request), Number(options.port)) });
}
