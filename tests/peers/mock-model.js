// A model with a script, behind the APIs of Anthropic, OpenAI and Google.
//
// Usage: mock-model.js SCRIPT_FILE. The file is read for each request, and holds a Script.
// It reports its URL, and then each request: the tools on offer, its key, and the whole body.

import { readFileSync } from "node:fs";
import { listen, report } from "./support.js";

/**
 * @typedef {{ name: string, namespace?: string, input: unknown }} Call
 * @typedef {{ status: number, body: unknown, headers?: Record<string, string> }} Refusal
 * @typedef {{ calls?: Call[], refuse?: Refusal, pieces?: string[] }} Script
 *   The model makes the calls one by one, offered or not. Then it refuses, or answers with what came
 *   back, or with `pieces`, of which each but the last ends at the limit on output (Anthropic only).
 * @typedef {object} Api
 * @property {RegExp} path
 * @property {(body: any) => string[]} offered
 * @property {(body: any) => unknown[]} results
 * @property {(turn: Call | string, id: string, cut: boolean) => { type?: string, [key: string]: unknown }[]} stream
 */

/** @param {any} tool @returns {string[]} */
const openAiNames = (tool) =>
  tool.tools?.flatMap(openAiNames).map((/** @type {string} */ name) => `${tool.name}.${name}`) ?? [
    tool.name ?? tool.type,
  ];

/** @type {Api[]} */
const APIS = [
  {
    path: /\/messages$/,
    offered: (body) => (body.tools ?? []).map((/** @type {any} */ tool) => tool.name),
    results: (body) =>
      body.messages
        .flatMap((/** @type {any} */ message) => message.content)
        .filter((/** @type {any} */ block) => block.type === "tool_result")
        .map((/** @type {any} */ block) => block.content),
    stream(turn, id, cut) {
      const usage = { input_tokens: 1000, output_tokens: 100 };
      const message = { id, role: "assistant", model: "claude-sonnet-4-5", content: [], usage };
      const [content_block, delta, stop_reason] =
        typeof turn === "string"
          ? [{ type: "text", text: "" }, { type: "text_delta", text: turn }, cut ? "max_tokens" : "end_turn"]
          : [
              { type: "tool_use", id, name: turn.name, input: {} },
              { type: "input_json_delta", partial_json: JSON.stringify(turn.input) },
              "tool_use",
            ];
      return [
        { type: "message_start", message },
        { type: "content_block_start", index: 0, content_block },
        { type: "content_block_delta", index: 0, delta },
        { type: "content_block_stop", index: 0 },
        { type: "message_delta", delta: { stop_reason }, usage },
        { type: "message_stop" },
      ];
    },
  },
  {
    path: /\/responses$/,
    offered: (body) =>
      [body, ...body.input].flatMap((holder) => holder.tools ?? []).flatMap(openAiNames),
    results: (body) =>
      body.input
        .filter((/** @type {any} */ item) => item.type?.endsWith("_call_output"))
        .map((/** @type {any} */ item) => item.output),
    stream(turn, id) {
      let item;
      if (typeof turn === "string") {
        const content = [{ type: "output_text", text: turn }];
        item = { type: "message", id, role: "assistant", content };
      } else if (typeof turn.input === "string") {
        item = { type: "custom_tool_call", call_id: id, ...turn };
      } else {
        const { input, ...name } = turn;
        item = { type: "function_call", call_id: id, ...name, arguments: JSON.stringify(input) };
      }
      const usage = { input_tokens: 1000, output_tokens: 100, total_tokens: 1100 };
      return [
        { type: "response.created", response: { id } },
        { type: "response.output_item.done", item },
        { type: "response.completed", response: { id, usage } },
      ];
    },
  },
  {
    path: /:streamGenerateContent$/,
    offered: (body) =>
      (body.tools ?? [])
        .flatMap((/** @type {any} */ tool) => tool.functionDeclarations ?? [])
        .map((/** @type {any} */ tool) => tool.name),
    results: (body) =>
      body.contents
        .flatMap((/** @type {any} */ content) => content.parts)
        .flatMap((/** @type {any} */ part) => part.functionResponse?.response ?? []),
    stream(turn) {
      const part =
        typeof turn === "string"
          ? { text: turn }
          : { functionCall: { name: turn.name, args: turn.input } };
      const usageMetadata = { promptTokenCount: 1000, candidatesTokenCount: 100, totalTokenCount: 1100 };
      return [{ candidates: [{ content: { role: "model", parts: [part] }, finishReason: "STOP" }], usageMetadata }];
    },
  },
];

const url = await listen(async (request) => {
  const { pathname } = new URL(request.url);
  const api = APIS.find(({ path }) => path.test(pathname));
  if (!api || request.method !== "POST") {
    // A 426 sends Codex from WebSockets to HTTP at once.
    return new Response(null, { status: api ? 426 : 404 });
  }
  const body = JSON.parse(await request.text());
  const credential = ["authorization", "x-api-key", "x-goog-api-key"].map((name) => request.headers.get(name)).join(" ");
  report({ offered: api.offered(body), credential, body });

  /** @type {Script} */
  const { calls = [], refuse, pieces = [] } = JSON.parse(readFileSync(process.argv[2], "utf8"));
  const results = api.results(body);
  const call = calls[results.length];
  if (refuse && !call) {
    return Response.json(refuse.body, refuse);
  }
  const [piece, ...later] = pieces.filter((text) => !JSON.stringify(body).includes(text.trim()));
  const turn = call ?? piece ?? `The mock saw ${JSON.stringify(results)}`;
  const id = `turn_${results.length}_${later.length}`;
  const frames = api.stream(turn, id, later.length > 0).map((event) => {
    const name = event.type ? `event: ${event.type}\n` : "";
    return `${name}data: ${JSON.stringify(event)}\n\n`;
  });
  return new Response(frames.join(""), { headers: { "content-type": "text/event-stream" } });
});
report({ url });
