// Compares `server-everything` behind Rouse with the same server when called directly. It asks
// Rouse once in each revision, and fails at the first difference.
//
//   front-client.js ROUSE_URL TOKEN URL|COMMAND...

import assert from "node:assert/strict";
import { Client, SSEClientTransport, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const [rouse, token, place, ...args] = process.argv.slice(2);
const OWN_TOOLS = ["recent_events", "get_event"];

/**
 * @param {import("@modelcontextprotocol/client").Transport} transport
 * @param {"auto" | "legacy"} mode
 */
async function ask(transport, mode) {
  const client = new Client({ name: "front-client", version: "1.0.0" }, { versionNegotiation: { mode } });
  await client.connect(transport);
  // The SDK drops the fields that it does not know, so the results are taken from the wire.
  /** @type {unknown[]} */
  const wire = [];
  const { onmessage } = transport;
  transport.onmessage = (message, extra) => {
    if ("result" in message) wire.push(structuredClone(message.result));
    else if ("error" in message) wire.push(message.error);
    else if (message.method === "notifications/progress") wire.push({ ...message.params, progressToken: 0 });
    onmessage?.(message, extra);
  };
  const call = (/** @type {string} */ name, /** @type {Record<string, unknown>} */ given = {}) =>
    client.callTool({ name, arguments: given }, { onprogress: () => {} });

  await client.listTools();
  await call("echo", { message: "Grüße, 世界" });
  await call("get-sum", { a: 0.1, b: 1e21 });
  await call("get-sum", { a: "one" });
  await call("get-tiny-image");
  await call("get-annotated-message", { messageType: "success", includeImage: true });
  await call("get-structured-content", { location: "Chicago" });
  await call("get-resource-links", { count: 2 });
  await call("trigger-long-running-operation", { duration: 0.03, steps: 3 });
  const { resources } = await client.listResources();
  await client.listResourceTemplates();
  await client.readResource({ uri: resources[0].uri });
  await assert.rejects(client.readResource({ uri: "demo://nothing" }));
  await client.listPrompts();
  await client.getPrompt({ name: "args-prompt", arguments: { city: "Oslo" } });
  await client.complete({ ref: { type: "ref/prompt", name: "completable-prompt" }, argument: { name: "department", value: "E" } });

  const seen = { wire, instructions: client.getInstructions(), revision: client.getNegotiatedProtocolVersion() };
  await client.close();
  return seen;
}

function direct() {
  if (args.length) return new StdioClientTransport({ command: place, args, stderr: "ignore" });
  return place.endsWith("/sse") ? new SSEClientTransport(new URL(place)) : new StreamableHTTPClientTransport(new URL(place));
}

const expected = await ask(direct(), "legacy");
assert.ok(expected.wire.length >= 19 && expected.instructions);

for (const mode of /** @type {const} */ (["legacy", "auto"])) {
  const requestInit = { headers: { authorization: `Bearer ${token}` } };
  const { wire, instructions, revision } = await ask(new StreamableHTTPClientTransport(new URL(rouse), { requestInit }), mode);
  assert.equal(revision === "2026-07-28", mode === "auto");
  const results = /** @type {Record<string, any>[]} */ (wire);
  assert.deepEqual(results[0].tools.splice(-2).map((/** @type {{ name: string }} */ tool) => tool.name), OWN_TOOLS);
  if (mode === "auto") {
    assert.deepEqual([results[0].resultType, results[0].cacheScope], ["complete", "private"]);
    for (const result of results) for (const key of ["resultType", "ttlMs", "cacheScope"]) delete result[key];
  }
  assert.deepEqual(results, expected.wire);
  assert.equal(instructions, expected.instructions);
}
