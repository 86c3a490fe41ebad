// The fields for the filters of an event type.

import { field, input, select } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { prose } from "../lib/format.js";

/** @param {Schema} schema */
const formsOf = (schema) => [schema, ...(schema.anyOf ?? schema.oneOf ?? [])].flatMap((form) => [form, form.items ?? {}]);

/** @param {Schema} schema */
const typesIn = (schema) => formsOf(schema).flatMap((form) => form.type ?? []);

/** @param {unknown} value A filter's value, as its field has it. */
export const filterTexts = (value) => [value].flat().map((one) => (typeof one === "string" ? one : JSON.stringify(one)));

/**
 * Converts a filter's text to JSON that fits its schema. A list has one value on each line, since a value may
 * hold any other character. Numbers are copied as typed, so none is rounded.
 *
 * @param {Schema} schema
 * @param {string} text
 */
export function filterJson(schema, text) {
  const types = typesIn(schema);
  const one = (/** @type {string} */ value) =>
    !types.includes("string") && /^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$/.test(value) ? value : JSON.stringify(value);
  const values = types.includes("array") ? text.split(/\s*\n\s*/).filter(Boolean) : [text];
  return values.length > 1 || schema.type === "array" ? `[${values.map(one)}]` : one(values[0] ?? text);
}

/**
 * @param {string} name
 * @param {string[]} options
 * @param {string[]} chosen These are offered too, so that a form never drops a value by itself.
 */
export function checkboxes(name, options, chosen) {
  const box = (/** @type {string} */ value) =>
    h("label.check", { "data-key": value }, h("input", { type: "checkbox", name, value, checked: chosen.includes(value) }), value);
  return h("div.row", {}, [...new Set([...options, ...chosen])].map(box));
}

/**
 * @param {string} label
 * @param {Schema} schema
 * @param {boolean} required
 * @param {string[]} given
 */
function filterField(label, schema, required, given) {
  const [name, types, values] = [`filter.${label}`, typesIn(schema), given.filter(Boolean)];
  const isSwitch = types.includes("boolean") && types.every((type) => ["boolean", "array"].includes(type));
  const choices = [...new Set(filterTexts(isSwitch ? [true, false] : formsOf(schema).flatMap((form) => form.enum ?? [])))];
  if (choices.length > 0 && types.includes("array") && (!isSwitch || values.length > 1)) {
    const hint = `${schema.description ?? ""} ${required ? "" : "With none ticked, any."}`.trim();
    return h("fieldset", { "data-key": label }, h("legend", {}, label), checkboxes(name, choices, values), h("small.muted", {}, prose(hint)));
  }
  if (choices.length > 0) return field(label, select(name, [["", required ? "Choose one" : "Any"], ...new Set([...choices, ...values])], values[0] ?? ""), schema.description);
  const attributes = { name, required, placeholder: required ? "" : "Any" };
  if (!types.includes("array")) return field(label, input(name, { ...attributes, value: values[0] }), schema.description);
  const lines = h("textarea.lines", { ...attributes, rows: 1, spellcheck: "false", autocapitalize: "off" }, values.join("\n"));
  return field(label, lines, schema.description);
}

/**
 * @param {EventType} type
 * @param {import("../lib/draft.js").Values} values
 */
export function filterFields({ name: event, inputSchema: { properties = {}, required = [] } }, values) {
  const fields = Object.entries(properties).map(([name, schema]) => filterField(name, schema, required.includes(name), values[`filter.${name}`] ?? []));
  return [
    fields.some((it) => it.querySelector("textarea")) && h("p.muted", { "data-key": "lines" }, "To give a filter several values, put each on its own line."),
    fields.length > 0 && h("div.fields", { "data-key": `filters ${event}` }, fields),
  ];
}
