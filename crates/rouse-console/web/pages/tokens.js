// The tokens of publishers, subscribers and agents.

import { at, get, post, remove } from "../lib/api.js";
import { button, copyButton, field, form, input, searched, select } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { block, prose, when } from "../lib/format.js";
import { redraw } from "../lib/navigation.js";
import { body, chips, codes, empty, muted, notice, page, panel, table } from "../lib/parts.js";

/** @type {[string, string][]} */
const KINDS = [
  ["client", "An app or an MCP client"],
  ["url", "A client that cannot send a header, such as ChatGPT"],
  ["agent", "An agent that asks for triggers and connections"],
];

/** @param {string[]} all */
const patterns = (all) => codes(all, "nothing");

/** @type {Page} */
export async function tokens(visit) {
  /** @type {Token[]} */
  const all = await get("tokens");
  const state = visit.state(() => ({ kind: "client", made: /** @type {NewToken | undefined} */ (undefined) }));
  const revoke = (/** @type {Token} */ { name }) =>
    button("Revoke", () => remove(at`tokens/${name}`).then(() => `Revoked ${name}.`), {
      kind: "quiet",
      ask: `Revoke ${name}? Whatever uses it stops working, and its subscriptions end.`,
    });
  const [box, shown, rest] = searched(visit, "Search the tokens", all, (it) => [it.name, it.publish, it.subscribe, it.tools, JSON.stringify(it.arguments)]);
  const list = table(shown, (token) => `${token.name} ${token.created}`, {
    Token: (token) => [token.name, /** @type {const} */ (["agent", "admin", "url"]).map((kind) => token[kind] && h("span.tag", {}, kind)), token.grant && h("span.tag", {}, "sign-in")],
    Publishes: (token) => !token.agent && patterns(token.publish),
    "Subscribes to": (token) => !token.agent && patterns(token.subscribe),
    ...(all.some((token) => token.agent) && { Servers: (/** @type {Token} */ token) => token.agent && patterns(["local", ...token.servers]) }),
    ...(all.some((token) => token.tools.length) && { Tools: (/** @type {Token} */ token) => !token.agent && patterns(token.tools) }),
    Pinned: (token) => chips(token.arguments),
    Created: (token) => (token.created ? when(token.created) : muted("in the configuration")),
    Actions: (token) => token.created && revoke(token),
  });
  const none = all.length
    ? empty("tokens", "No token matches", "Search for a part of its name, of a pattern or of a pin.")
    : empty("tokens", "No tokens yet", "An app needs one to publish, and a client needs one to subscribe. Create the first below.");
  // The form is below the list, which may be long.
  const toForm = () => /** @type {HTMLElement | null} */ (document.querySelector(".measure :is(input, pre)"))?.focus();
  const actions = box && [box, h("button.primary", { onclick: toForm }, "Create a token")];
  return page(
    { title: "Tokens", lead: "Who may publish, subscribe and ask. None of them opens this console.", actions },
    panel({}, shown.length ? list : none),
    rest,
    h("div.measure", { "data-key": "new" }, state.made ? secretPanel(state.made, state) : creator(state)),
  );
}

/**
 * @param {NewToken} made
 * @param {{ made?: NewToken }} state
 */
function secretPanel({ name, secret, url, inUrl, doubts }, state) {
  const shown = inUrl ? url : secret;
  return panel(
    { title: `The token ${name}` },
    body(
      h("p", { role: "status" }, "Copy it now: it cannot be shown again."),
      h("div.copyable", {}, block(shown, "json"), copyButton(shown)),
      h("p.muted", {}, prose(inUrl ? "This address needs nothing else, so keep it secret." : `Send it to \`${url}\` as \`Authorization: Bearer SECRET\`.`)),
      doubts.map((doubt) => notice("warn", doubt)),
      h("div.row", {}, button("Done", async () => void (state.made = undefined))),
    ),
  );
}

/** @param {{ kind: string, made?: NewToken }} state */
function creator(state) {
  const { kind } = state;
  const work = async (/** @type {import("../lib/controls.js").Typed} */ typed) => {
    const rights = { publish: typed.list("publish"), subscribe: typed.list("subscribe"), tools: typed.list("tools"), arguments: typed.text("pins") || null };
    state.made = await post("tokens", { name: typed.text("name"), kind: typed.text("kind"), ...rights });
  };
  const choose = (/** @type {string} */ value) => {
    state.kind = value;
    redraw();
  };
  return panel(
    { title: "Create a token" },
    body(
      form(
        { submit: "Create", work },
        h("div.fields", {}, field("Name", input("name", { required: true })), field("For", select("kind", KINDS, kind, choose))),
        kind !== "agent" && [
          h(
            "div.fields",
            { "data-key": "rights" },
            kind === "client" && field("May publish", input("publish", { placeholder: "order.*" }), "Patterns, with commas between."),
            field("May subscribe to", input("subscribe", { placeholder: "github.*" }), "`*` is every type."),
          ),
          kind === "client" && field("May call", input("tools", { placeholder: "get_*" }), "Optional. Tools of the server behind `[front]`."),
          field("Pinned to", input("pins", { placeholder: '{"shop": "acme"}' }), "Optional. It sees and publishes no events with other values."),
        ],
      ),
    ),
  );
}
