// What the peers share. Each one reports to its test as JSON Lines on stdout.

import { once } from "node:events";
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";

/** @param {Record<string, unknown>} fact */
export function report(fact) {
  console.log(JSON.stringify(fact));
}

/**
 * Serves `fetch` on loopback, and gives its origin.
 *
 * @param {(request: Request) => Promise<Response>} fetch
 * @param {number} [port]
 */
export async function listen(fetch, port = 0) {
  const handle = toNodeHandler({ fetch });
  const server = createServer((request, response) => void handle(request, response));
  await once(server.listen(port, "127.0.0.1"), "listening");
  const address = /** @type {import("node:net").AddressInfo} */ (server.address());
  return `http://127.0.0.1:${address.port}`;
}
