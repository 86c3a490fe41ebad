// The types that a server offers, their schemas, and sending one.

import { at, get, post, Refusal, search } from "../lib/api.js";
import { field, filter, form, searched } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { dotted, json, prose } from "../lib/format.js";
import { eventAddress, go } from "../lib/navigation.js";
import { body, code, codes, empty, folded, link, muted, notice, page, panel, second, table } from "../lib/parts.js";

/**
 * A server's event types, or the error that kept it from listing them.
 *
 * @param {Visit} visit
 * @param {Maybe<string>} server
 * @returns {Promise<{ types: EventType[], fault?: string }>}
 */
export async function typesOf(visit, server) {
  /** @type {{ types: EventType[], fault?: string }} */
  const offer = await visit.once(`event-types${search({ server })}`);
  // An empty list tells the owner to edit the configuration, so it is fetched again on each refresh.
  return offer.types.length === 0 && (server ?? "local") === "local" ? get("event-types") : offer;
}

/** @type {Page} */
export async function eventTypes(visit) {
  const server = visit.query.get("server");
  /** @type {Choices} */
  const { servers } = await visit.once("choices");
  const { types, fault } = await typesOf(visit, server);
  const ownFirst = types.toSorted((a, b) => Number(!a.sample) - Number(!b.sample));
  const [box, shown, rest] = searched(visit, "Search the types", ownFirst, (type) => [type.name, type.description]);
  const list = table(shown, (type) => type.name, {
    Type: (type) => [link(at`/event-types/${type.name}` + search({ server }), dotted(type.name)), second(prose(type.description))],
    Filters: (type) => codes(Object.keys(type.inputSchema.properties ?? {}), "none"),
  });
  const none = types.length
    ? empty("types", "No type matches", "Try fewer letters.")
    : empty("types", "No event types", "Add a source under `[sources]` in `rouse.toml`, and declare your own types under `[events]`. They show here once the file is saved.");
  return page(
    {
      title: "Event types",
      lead: "What triggers and clients can subscribe to.",
      actions: [box, servers.length > 1 && filter(visit, "server", "Server", servers)],
    },
    fault ? notice("bad", fault) : panel({}, shown.length ? list : none),
    rest,
  );
}

/** @type {Page} */
export async function eventType(visit) {
  const server = visit.query.get("server");
  const { types, fault } = await typesOf(visit, server);
  const type = types.find(({ name }) => name === visit.subject);
  if (!type) throw new Refusal(404, fault ?? "There is no such event type.");
  return page(
    {
      title: type.name,
      lead: prose(type.description),
      parent: ["/event-types", "Event types"],
      actions: [
        !server && h("a.button.plain", { href: at`/events?name=${type.name}` }, "See its events"),
        h("a.button.plain", { href: `/new-trigger${search({ server, event: type.name })}` }, "Create a trigger"),
      ],
    },
    h(
      "div.split",
      {},
      h(
        "div.stack",
        {},
        schemaPanel("Filters", type.inputSchema, "It has none, so a subscriber gets every event."),
        schemaPanel("Data", type.payloadSchema, "It is passed on as it was sent."),
      ),
      panel({ title: "Send a test event" }, body(type.sample ? sender(type) : h("p.muted", {}, prose(ONLY_ITS_SOURCE)))),
    ),
  );
}

const ONLY_ITS_SOURCE =
  "Only its source can vouch for an event of this type. To try a trigger without one, open the trigger and test it on data of your own.";

/**
 * @param {string} title
 * @param {Schema} schema
 * @param {string} ifOpen
 */
function schemaPanel(title, schema, ifOpen) {
  const fields = Object.entries(schema.properties ?? {});
  const list = table(fields, ([name]) => name, {
    Name: ([name, { description }]) => [code(name), schema.required?.includes(name) && muted(" required"), second(description && prose(description))],
    Type: ([, inner]) => typeName(inner),
  });
  return panel({ title }, fields.length > 0 && list, body(fields.length === 0 && h("p.muted", {}, ifOpen), folded("JSON Schema", json(schema))));
}

/**
 * @param {Schema} schema
 * @returns {string}
 */
function typeName(schema) {
  const choices = schema.anyOf ?? schema.oneOf;
  if (choices) return choices.map(typeName).join(" or ");
  if (schema.type === "array") return "list";
  return [schema.type ?? "any"].flat().map((type) => (type === "array" ? "list" : type)).join(" or ");
}

/** @param {EventType} type */
function sender(type) {
  const work = async (/** @type {import("../lib/controls.js").Typed} */ typed) => {
    const { eventId } = await post("events", { name: type.name, data: typed.text("data") });
    go(eventAddress(eventId));
  };
  return form(
    { submit: "Send", work },
    field(
      "Data",
      h("textarea.mono", { name: "data", rows: 10, spellcheck: "false", required: true }, JSON.stringify(type.sample, null, 2)),
      "It is a real event: triggers run on it, and subscribers get it.",
    ),
  );
}
