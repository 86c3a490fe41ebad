// The pieces that pages are made of.

import { h } from "./dom.js";
import { capital, dotted, prose, words } from "./format.js";
import { icon } from "./icons.js";

/** @type {Record<string, string[]>} */
const TONES = {
  good: ["on", "ok", "done", "succeeded", "answered", "passed", "approved", "connected", "enabled", "delivered"],
  busy: ["running", "started", "initiated", "waiting"],
  warn: ["pending", "asking", "starting", "held", "behind", "paused", "undecided", "trimmed", "unassigned", "needs_values", "needs_sign_in", "sign_in_again", "warning"],
  bad: ["failed", "failing", "refused", "ended", "broken", "dropped", "expired", "unavailable"],
};

/**
 * @param {string} state
 * @returns {Tone}
 */
export function tone(state) {
  return /** @type {Tone} */ (Object.keys(TONES).find((name) => TONES[name].includes(state)) ?? "plain");
}

/**
 * @param {string} state
 * @param {string} [label]
 */
export const badge = (state, label = capital(words(state))) => h(`span.badge.${tone(state)}`, {}, label);

/**
 * @param {string} href
 * @param {Child[]} children
 */
export const link = (href, ...children) => h("a", { href }, children);

/** @param {Child} text */
export const code = (text) => h("code", {}, typeof text === "string" ? dotted(text) : text);

/** @param {Child} text */
export const muted = (text) => h("span.muted", {}, text);

/**
 * A link to another site. The address is untrusted, so only a web address becomes a link.
 *
 * @param {string} spec
 * @param {string} href
 * @param {string} label
 */
export function outsideLink(spec, href, label) {
  return /^https?:\/\//i.test(href) && h(spec, { href, target: "_blank", rel: "noopener noreferrer" }, label);
}

/**
 * @param {{ title: string, lead?: Child, state?: Child, parent?: [string, string], actions?: Child }} head
 * @param {Child[]} children
 */
export function page({ title, lead, state, parent, actions }, ...children) {
  return h(
    "div.page",
    {},
    h(
      "header.page-head",
      {},
      h(
        "div",
        {},
        parent && h("a.parent", { href: parent[0] }, parent[1], icon("next")),
        h("div.row", {}, h("h1", { tabindex: -1 }, dotted(title)), state),
        lead && h("p.lead", {}, lead),
      ),
      actions && h("div.row", {}, actions),
    ),
    children,
  );
}

/**
 * @param {{ title?: Child, aside?: Child, key?: string }} head
 * @param {Child[]} children
 */
export function panel({ title, aside, key }, ...children) {
  return h(
    "section.panel",
    { "data-key": key ?? (typeof title === "string" ? title : "") },
    title && h("header", {}, h("h2", {}, title), aside && h("div.row", {}, aside)),
    children,
  );
}

/** @param {Child[]} children */
export const body = (...children) => h("div.body", {}, children);

/**
 * @param {Tone} kind
 * @param {Maybe<string>} text
 */
export function notice(kind, text) {
  return text && h(`div.notice.${kind}`, {}, icon(kind), h("p", {}, prose(capital(text))));
}

/**
 * The placeholder for an empty list.
 *
 * @param {import("./icons.js").Icon} picture
 * @param {string} title
 * @param {string} next What to do about it.
 * @param {Child} [action]
 */
export function empty(picture, title, next, action) {
  return h("div.empty", {}, icon(picture), h("h2", {}, title), h("p", {}, prose(next)), action);
}

/**
 * @param {[string, Child][]} pairs A pair with no value is left out.
 */
export function facts(pairs) {
  const given = pairs.filter(([, value]) => value || value === 0);
  return h(
    "dl.facts",
    {},
    given.map(([label, value]) => h("div", { "data-key": label }, h("dt", {}, label), h("dd", {}, value))),
  );
}

/**
 * Where the columns do not fit, each row becomes a block, so each cell carries its heading.
 *
 * @template T
 * @param {T[]} items
 * @param {(item: T) => string | number} key
 * @param {Record<string, (item: T) => Child>} columns
 */
export function table(items, key, columns) {
  const cells = Object.entries(columns);
  const heading = (/** @type {string} */ label) => (label === "Actions" ? h("span.unseen", {}, label) : label);
  const rows = h(
    "table",
    {},
    h("thead", {}, h("tr", {}, cells.map(([label]) => h("th", { scope: "col" }, heading(label))))),
    h(
      "tbody",
      {},
      items.map((item) =>
        h(
          "tr",
          { "data-key": key(item) },
          cells.map(([label, cell]) => h("td", { "data-label": label }, h("div", {}, cell(item)))),
        ),
      ),
    ),
  );
  return h("div.table", { "data-columns": cells.length }, rows);
}

/** @param {Child} text */
export const second = (text) => text && h("div.second", {}, text);

/**
 * @param {string} summary
 * @param {Child[]} children
 */
export function folded(summary, ...children) {
  return h("details", { "data-key": summary }, h("summary", {}, icon("next"), summary), children);
}

/**
 * One step of a timeline, which is an `ol.steps`.
 *
 * @param {{ kind: Tone, title: Child, time?: Child, key: string }} head
 * @param {Child[]} children
 */
export function step({ kind, title, time, key }, ...children) {
  return h(
    `li.${kind}`,
    { "data-key": key },
    h("span.mark", {}, icon(kind)),
    h("div.step", {}, h("div.step-head", {}, h("span", {}, title), time && muted(time)), children),
  );
}

/**
 * @param {string[]} names
 * @param {string} ifNone
 */
export const codes = (names, ifNone) => (names.length ? h("span.chips", {}, names.map(code)) : muted(ifNone));

/** @param {Json} values Filters or pins. */
export function chips(values) {
  const chip = (/** @type {[string, unknown]} */ [name, value]) => code(`${name} = ${JSON.stringify(value)}`);
  return Object.keys(values).length > 0 && h("span.chips", {}, Object.entries(values).map(chip));
}
