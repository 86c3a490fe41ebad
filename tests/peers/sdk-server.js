// An Events server built on the official SDK.
//
//   sdk-server.js [--port N] [--token T] [--trust ORIGIN] [--grant-ms N]
//   sdk-server.js --stdio
//
// `order.paid` is read from orders.jsonl, one `{eventId, data}` a line, so its cursors outlive a restart.
// `door.rang` has no replay and no cursors; `POST /ring` emits one.

import { randomUUID } from "node:crypto";
import { existsSync, readFileSync, rmSync } from "node:fs";
import { parseArgs } from "node:util";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { EventsExtension } from "@modelcontextprotocol/server/ext/events";
import { nodeWebhookSender } from "@modelcontextprotocol/server/ext/events/node";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import * as z from "zod";
import { listen, report } from "./support.js";

const { values: options } = parseArgs({
  options: {
    port: { type: "string", default: "0" },
    token: { type: "string" },
    trust: { type: "string", multiple: true, default: [] },
    "grant-ms": { type: "string", default: "60000" },
    stdio: { type: "boolean", default: false },
  },
});

const events = new EventsExtension({
  getPrincipal: () => "tester",
  checkIntervalMs: 50,
  defaultNextPollMs: 50,
  webhookTtlMs: Number(options["grant-ms"]),
  webhookSender: nodeWebhookSender(),
  webhookRetryDelaysMs: [100, 200, 400, 800, 1600, 3200],
  trustedOrigins: options.trust,
});

/** @returns {{eventId: string, data: {shop: string}}[]} */
function readOrders() {
  const lines = readFileSync("orders.jsonl", "utf8").split("\n");
  // What follows the last line break is empty, or still being written.
  return lines.slice(0, -1).map((line) => JSON.parse(line));
}

events.registerEvent("order.paid", {
  description: "An order was paid.",
  inputSchema: z.strictObject({ shop: z.string().optional().describe("Only this shop.") }),
  payloadSchema: z.looseObject({ shop: z.string() }),
  check(context, { shop }, cursor) {
    const orders = readOrders();
    const start = cursor === null ? orders.length : Number(cursor);
    const end = Math.min(orders.length, start + (context.maxEvents ?? orders.length));
    return {
      events: orders.slice(start, end).filter(({ data }) => !shop || data.shop === shop),
      cursor: String(end),
      hasMore: end < orders.length,
    };
  },
});

const door = events.registerEvent("door.rang", {
  description: "Someone rang.\u001b[2J",
  payloadSchema: z.looseObject({}),
  emitOnly: true,
  replay: false,
});

const newServer = () => new McpServer({ name: "sdk-server", version: "1.0.0" }, { extensions: [events] });

if (options.stdio) {
  serveStdio(newServer);
  // The test does not own this process, so it asks for a crash with a file.
  setInterval(() => {
    if (!existsSync("die")) return;
    rmSync("die");
    process.exit(1);
  }, 20).unref();
} else {
  const mcp = createMcpHandler(newServer);
  const origin = await listen(async (request) => {
    if (new URL(request.url).pathname === "/ring") {
      const data = /** @type {Record<string, unknown>} */ (await request.json());
      await door.emit({ eventId: randomUUID(), data });
      return new Response(null, { status: 204 });
    }
    if (options.token && request.headers.get("authorization") !== `Bearer ${options.token}`) {
      return new Response(null, { status: 401 });
    }
    return mcp.fetch(request);
  }, Number(options.port));
  report({ origin });
}
