// An Events server built on Mastra. `POST /emit` with `{eventId, data}` emits an `order.paid`.

import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { MCPServer, defineEvent } from "@mastra/mcp";
import * as z from "zod";
import { report } from "./support.js";

const mcp = new MCPServer({
  name: "mastra-server",
  version: "1.0.0",
  tools: {},
  events: {
    "order.paid": defineEvent({
      inputSchema: z.object({ shop: z.string() }),
      payloadSchema: z.object({ shop: z.string() }),
      match: (wanted, data) => wanted.shop === data.shop,
      pollIntervalMs: 100,
    }),
  },
  eventsOptions: { webhook: { url: { allowPrivate: true, allowInsecure: true } } },
});

const server = createServer(async (req, res) => {
  const url = new URL(req.url ?? "/", "http://127.0.0.1");
  if (url.pathname === "/emit") {
    const { eventId, data } = /** @type {{eventId: string, data: {shop: string}}} */ (await json(req));
    await mcp.events.emit("order.paid", data, { eventId });
    res.writeHead(204).end();
    return;
  }
  // It offers webhooks only to a caller whom it knows.
  Object.assign(req, { auth: { token: "token", clientId: "tester", scopes: [] } });
  await mcp.startHTTP({ url, httpPath: "/mcp", req, res });
});
await once(server.listen(0, "127.0.0.1"), "listening");
const address = /** @type {import("node:net").AddressInfo} */ (server.address());
report({ origin: `http://127.0.0.1:${address.port}` });
