// An agent built on the official ACP SDK, with no model. Each event's `data.act` says what it does.
//
//   acp-agent.js [--http] [--models] [--signed-out] [--resumes] [--loads]

import { Readable, Writable } from "node:stream";
import { parseArgs } from "node:util";
import * as acp from "@agentclientprotocol/sdk";
import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { values: options } = parseArgs({
  options: {
    http: { type: "boolean", default: false },
    models: { type: "boolean", default: false },
    resumes: { type: "boolean", default: false },
    loads: { type: "boolean", default: false },
    "signed-out": { type: "boolean", default: false },
  },
});

const sessionId = "the-session";
/** @type {acp.NewSessionRequest} */
let session;
let model = "large";
/** @type {"resumed" | "loaded" | undefined} */
let opened;

/** @returns {acp.SessionConfigOption[]} */
function configOptions() {
  const choices = ["small", "large"].map((value) => ({ value, name: value }));
  const option = { id: "brain", name: "Model", currentValue: model, options: choices };
  return options.models ? [{ type: "select", category: "model", ...option }] : [];
}

/** @param {{ name: string, value: string }[]} pairs */
const byName = (pairs) => Object.fromEntries(pairs.map(({ name, value }) => [name, value]));

async function callTool() {
  const [server] = session.mcpServers;
  const client = new Client({ name: "acp-agent", version: "1.0.0" });
  await client.connect(
    "command" in server
      ? new StdioClientTransport({ ...server, env: byName(server.env) })
      : new StreamableHTTPClientTransport(new URL(server.url), {
          requestInit: { headers: byName(server.headers) },
        }),
  );
  const { tools } = await client.listTools();
  const result = await client.callTool({ name: tools[0].name, arguments: {} });
  return { stdio: "command" in server, tools: tools.map(({ name }) => name), result };
}

/**
 * @param {acp.AgentRequestContext<acp.PromptRequest>} context
 * @returns {Promise<acp.PromptResponse>}
 */
async function prompt({ params, client }) {
  /** @param {acp.SessionUpdate} update */
  const tell = (update) => client.notify(acp.methods.client.session.update, { sessionId, update });
  /** @param {string} text */
  const say = (text) => tell({ sessionUpdate: "agent_message_chunk", content: { type: "text", text } });

  /** @param {acp.ToolKind} kind @param {string} title */
  async function ask(kind, title) {
    await tell({ sessionUpdate: "tool_call", toolCallId: title, title, kind });
    /** @type {acp.PermissionOptionKind[]} */
    const kinds = ["allow_always", "allow_once", "reject_always", "reject_once"];
    /** @type {acp.RequestPermissionResponse} */
    const { outcome } = await client.request(acp.methods.client.session.requestPermission, {
      sessionId,
      toolCall: { toolCallId: title },
      options: kinds.map((kind) => ({ kind, name: kind, optionId: kind })),
    });
    return outcome.outcome === "selected" ? outcome.optionId : outcome.outcome;
  }

  const act = /"act": "(.*)"/.exec(params.prompt[0].type === "text" ? params.prompt[0].text : "")?.[1];
  await say("Let me see. ");
  // The cost is the total of the session so far.
  await tell({ sessionUpdate: "usage_update", used: 1, size: 9, cost: { amount: opened ? 0.75 : 0.25, currency: "USD" } });
  switch (act) {
    case "crash":
      console.error("out of memory");
      return process.exit(1);
    case "refuse":
      return { stopReason: "refusal" };
    case "hit the limit":
      throw new Error("You've hit your limit");
    case "act and hit the limit":
      await tell({ sessionUpdate: "tool_call", toolCallId: "1", title: "git push", kind: "execute" });
      throw new Error("You've hit your limit");
    case "ask and hit the limit":
      await ask("execute", "git push");
      throw new Error("You've hit your limit");
    case "ramble":
      for (;;) await say("and so on ".repeat(1000));
  }
  const permissions = {
    read: await ask("read", "Read a file"),
    edit: await ask("edit", "Edit a file"),
    shell: await ask("execute", "mcp__rouse__is_only_a_title"),
    rouse: await ask("other", "mcp__rouse__local_recent_events"),
    stranger: await ask("other", "mcp__mail__send"),
  };
  const call = act === "call" ? await callTool() : undefined;
  const answer = JSON.stringify({ cwd: session.cwd, model, permissions, call, opened });
  await say(answer.slice(0, 10));
  await tell({ sessionUpdate: "agent_thought_chunk", content: { type: "text", text: "Hmm." } });
  await say(answer.slice(10));
  return { stopReason: "end_turn" };
}

/**
 * @param {typeof opened} how
 * @param {acp.ResumeSessionRequest} request
 */
function reopen(how, request) {
  if (request.sessionId !== sessionId) throw new Error("no such session");
  [opened, session] = [how, { cwd: request.cwd, mcpServers: request.mcpServers ?? [] }];
  return {};
}

acp
  .agent({ name: "acp-agent" })
  .onRequest(acp.methods.agent.initialize, () => ({
    protocolVersion: acp.PROTOCOL_VERSION,
    agentCapabilities: {
      mcpCapabilities: { http: options.http },
      loadSession: options.loads,
      sessionCapabilities: options.resumes ? { resume: {} } : {},
    },
  }))
  .onRequest(acp.methods.agent.session.new, ({ params }) => {
    if (options["signed-out"]) throw acp.RequestError.authRequired();
    session = params;
    return { sessionId, configOptions: configOptions() };
  })
  .onRequest(acp.methods.agent.session.resume, ({ params }) => reopen("resumed", params))
  .onRequest(acp.methods.agent.session.load, async ({ params, client }) => {
    /** @type {acp.SessionUpdate} */
    const update = { sessionUpdate: "agent_message_chunk", content: { type: "text", text: "An old answer." } };
    await client.notify(acp.methods.client.session.update, { sessionId, update });
    return reopen("loaded", params);
  })
  .onRequest(acp.methods.agent.session.setConfigOption, ({ params }) => {
    model = `${params.configId}=${params.value}`;
    return { configOptions: configOptions() };
  })
  .onRequest(acp.methods.agent.session.prompt, prompt)
  .connect(
    acp.ndJsonStream(
      Writable.toWeb(process.stdout),
      /** @type {ReadableStream<Uint8Array>} */ (Readable.toWeb(process.stdin)),
    ),
  );
