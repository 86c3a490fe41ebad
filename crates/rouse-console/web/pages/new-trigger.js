// The form for a trigger.

import { at, post } from "../lib/api.js";
import { field, form, input, select } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { go, refine } from "../lib/navigation.js";
import { body, empty, folded, notice, page, panel } from "../lib/parts.js";
import { typesOf } from "./event-types.js";

/** @param {Schema} schema */
const typesIn = (schema) => [schema, ...(schema.anyOf ?? schema.oneOf ?? [])].flatMap((form) => [form.type, form.items?.type].flat());

/**
 * Converts a filter's text to JSON that fits its schema. A list has one value on each line, since a value may
 * hold any other character. Numbers are copied as typed, so none is rounded.
 *
 * @param {Schema} schema
 * @param {string} text
 */
function filterJson(schema, text) {
  const types = typesIn(schema);
  const one = (/** @type {string} */ value) =>
    !types.includes("string") && /^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$/.test(value) ? value : JSON.stringify(value);
  const values = types.includes("array") ? text.split(/\s*\n\s*/).filter(Boolean) : [text];
  return values.length > 1 || schema.type === "array" ? `[${values.map(one)}]` : one(values[0] ?? text);
}

/** @type {Page} */
export async function newTrigger(visit) {
  /** @type {Choices} */
  const choices = await visit.once("choices");
  const server = visit.query.get("server") ?? "local";
  const { types, fault } = await typesOf(visit, server);
  const type = types.find(({ name }) => name === visit.query.get("event")) ?? types.at(0);
  const filters = Object.entries(type?.inputSchema.properties ?? {});
  const head = { title: "Create a trigger", parent: /** @type {[string, string]} */ (["/triggers", "Triggers"]) };
  if (!type && choices.servers.length === 1) {
    const next = "Add a source under `[sources]` in `rouse.toml`, or connect a server that offers events.";
    return page(head, panel({}, empty("types", "There are no events to listen to", next, h("a.button.plain", { href: "/connections" }, "Connect a server"))));
  }

  const work = async (/** @type {import("../lib/controls.js").Typed} */ typed) => {
    const given = filters.filter(([name]) => typed.text(`filter.${name}`));
    const pairs = given.map(([name, schema]) => `${JSON.stringify(name)}:${filterJson(schema, typed.text(`filter.${name}`))}`);
    const optional = ["instructions", "where", "case", "max_runs"].filter(typed.text).map((key) => [key, typed.text(key)]);
    const name = typed.text("name");
    const terms = {
      server,
      event: type?.name,
      agent: typed.text("agent"),
      deliver: typed.all("deliver"),
      tools: typed.list("tools"),
      ask: typed.list("ask"),
      ...(typed.text("from") && { from: typed.list("from") }),
      ...Object.fromEntries(optional),
    };
    const { notStarted } = await post("triggers", { name, terms, arguments: `{${pairs}}` });
    go(at`/triggers/${name}`);
    return notStarted ? `Created ${name}, but it gets no events yet: ${notStarted}` : `Created ${name}.`;
  };
  const destination = (/** @type {string} */ name) =>
    h("label.check", {}, h("input", { type: "checkbox", name: "deliver", value: name, checked: name === choices.defaultDestination }), name);
  const filterField = (/** @type {[string, Schema]} */ [name, schema]) => {
    const required = type?.inputSchema.required?.includes(name);
    const attributes = { name: `filter.${name}`, required, placeholder: required ? "" : "Any" };
    if (!typesIn(schema).includes("array")) return field(name, input(attributes.name, attributes), schema.description);
    const lines = h("textarea.lines", { ...attributes, rows: 1, spellcheck: "false", autocapitalize: "off" });
    return field(name, lines, `${schema.description ?? ""} For several values, put each on its own line.`.trim());
  };
  return page(
    head,
    h(
      "div.measure",
      {},
      panel(
        {},
        body(
          form(
            { submit: "Create", work },
            field("Name", input("name", { required: true, placeholder: "failed-builds" }), "Letters, digits, `-`, `_` and `.`"),
            h("h2", {}, "When"),
            choices.servers.length > 1 && field("Server", select("server", choices.servers, server, (value) => refine({ server: value, event: "" }))),
            notice("bad", fault ?? (type ? "" : "This server offers no events.")),
            field("Event", select("event", types.map(({ name }) => name), type?.name, (event) => refine({ event })), type?.description),
            filters.length > 0 && h("div.fields", { "data-key": `filters ${type?.name}` }, filters.map(filterField)),
            h("h2", {}, "Then"),
            field("Agent", select("agent", [...choices.agents, ["none", "None: deliver the event itself"]], choices.defaultAgent), choices.agents.length === 0 && "Add one under `[agents]` in `rouse.toml`."),
            field("Instructions", h("textarea", { name: "instructions", rows: 4, placeholder: "Summarize this event in a few sentences." })),
            h("fieldset", {}, h("legend", {}, "Deliver to"), h("div.row", {}, choices.destinations.map(destination))),
            folded(
              "Tools and limits",
              field("Tools", input("tools", { placeholder: "github/get_*" }), "What its runs may call, with commas between. By default, nothing."),
              field("Ask first", input("ask", { placeholder: "shop/refund" }), "Tools that its runs may call only once you approve each call."),
              field("From", input("from", { placeholder: "trusted, octocat" }), "Whose events get a run: `anyone`, or `trusted` and any further people. By default, an agent with tools runs only for people whom the source trusts."),
              field("Only if", input("where", { placeholder: "data.total > 100" }), "An expression that the event must pass."),
              field("Case", input("case", { placeholder: "data.ticket" }), "An expression for the subject. Events with the same subject share a folder and a conversation."),
              field("Most runs", input("max_runs", { placeholder: "60/h" })),
            ),
          ),
        ),
      ),
    ),
  );
}
