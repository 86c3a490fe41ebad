// An agent for the tests of chats. It names the input that woke it, and calls the tool `add_note` if that input says
// "refund". It adds each prompt to prompts.jsonl, in the folder that its first argument names.

import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";

const { ROUSE_EVENT_FILE = "", ROUSE_MCP_URL = "", ROUSE_MCP_TOKEN } = process.env;
const { name, data } = JSON.parse(readFileSync(ROUSE_EVENT_FILE, "utf8"));
appendFileSync(join(process.argv[2], "prompts.jsonl"), `${JSON.stringify(readFileSync(0, "utf8"))}\n`);

if (data.text?.includes("refund")) {
  const { Client, StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
  const client = new Client({ name: "chat-agent", version: "1.0.0" });
  const requestInit = { headers: { authorization: `Bearer ${ROUSE_MCP_TOKEN}` } };
  await client.connect(new StreamableHTTPClientTransport(new URL(ROUSE_MCP_URL), { requestInit }));
  await client.callTool({ name: "notes_add_note", arguments: { text: data.text } });
  await client.close();
}
console.log(`Woken by ${name}: ${data.text ?? "no text"}`);
