// All that reaches Rouse from outside the browser: its commands, a publisher, a subscriber and an agent.

import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";

export const CONSOLE = `http://${process.env.CONSOLE}`;
export const GATEWAY = `http://${process.env.LISTEN}`;
const TOKEN = "test-token-0123456789abcdef0123456789";
const REVISION = "2026-07-28";

/** Outside text that would show itself if it ever became markup. */
export const MARKUP = `<img src=x onerror="document.title='run'"><script>document.title='run'</script>`;

/** @param {string[]} args */
export async function rouse(...args) {
  return (await promisify(execFile)(process.env.ROUSE ?? "rouse", args)).stdout.trim();
}

/** @param {string[]} args */
export async function listed(...args) {
  const lines = (await rouse(...args, "--json")).split("\n");
  return lines.filter(Boolean).map((line) => JSON.parse(line));
}

/** @param {() => unknown} holds */
export async function until(holds) {
  while (!(await holds())) await setTimeout(50);
}

/**
 * @param {string} name
 * @param {string} eventId
 * @param {unknown} data
 */
export async function publish(name, eventId, data) {
  const headers = { authorization: `Bearer ${TOKEN}` };
  const reply = await fetch(`${GATEWAY}/publish`, { method: "POST", headers, body: JSON.stringify({ name, eventId, data }) });
  assert.equal(reply.status, 202);
}

/**
 * @param {string} url
 * @param {string} token
 * @param {string} method
 * @param {Record<string, unknown> & { name: string }} params
 */
async function mcp(url, token, method, params) {
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": REVISION,
    "io.modelcontextprotocol/clientInfo": { name: "console-test", version: "1" },
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  const headers = {
    accept: "application/json, text/event-stream",
    authorization: `Bearer ${token}`,
    "content-type": "application/json",
    "mcp-method": method,
    "mcp-name": params.name,
    "mcp-protocol-version": REVISION,
  };
  const body = JSON.stringify({ jsonrpc: "2.0", id: 1, method, params: { ...params, _meta } });
  const reply = JSON.parse(await (await fetch(url, { method: "POST", headers, body })).text());
  assert.ok(reply.result, JSON.stringify(reply));
  return reply.result;
}

/**
 * @param {string} name
 * @param {string} url
 */
export function subscribe(name, url, token = TOKEN) {
  const secret = `whsec_${btoa("a secret of thirty-two bytes ...")}`;
  return mcp(`${GATEWAY}/mcp`, token, "events/subscribe", { name, delivery: { mode: "webhook", url, secret } });
}

/** Gives a function that calls a tool as a new agent. */
export async function newAgent() {
  const token = await rouse("token", "create", "assistant", "--agent");
  return (/** @type {string} */ name, /** @type {unknown} */ args) =>
    mcp(`${CONSOLE}/agent`, token, "tools/call", { name, arguments: args });
}
