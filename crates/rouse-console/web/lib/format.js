// Formats numbers, times and JSON for display.

import { h } from "./dom.js";

/** @param {number} value */
export const number = (value) => value.toLocaleString("en");

/** @param {number} value */
export const compact = (value) =>
  value < 100_000 ? number(value) : value.toLocaleString("en", { notation: "compact", maximumFractionDigits: 1 });

/**
 * @param {number} value
 * @param {string} noun
 */
export const count = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/**
 * Such as "5 events", or "5 events or more" if not all could be counted.
 *
 * @param {{ waiting: number, moreMayWait: boolean }} trigger
 */
export const waitingEvents = ({ waiting, moreMayWait }) => `${count(waiting, "event")}${moreMayWait ? " or more" : ""}`;

/** @param {number} amount */
export function dollars(amount) {
  const digits = amount > 0 && amount < 0.1 ? 4 : 2;
  return `$${amount.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits })}`;
}

/** @param {string} text A line may break after each dot inside a name, where it would otherwise break a word. */
export const dotted = (text) => text.split(/(?<=[a-z]{3}\.)(?=[a-z]{3})/).map((part, index) => [index > 0 && h("wbr"), part]);

const CODES = new Map([
  ["connection_refused", "no connection"],
  ["timeout", "no answer in time"],
  ["tls_error", "TLS handshake failed"],
  ["http_4xx", "request rejected or redirected"],
  ["http_5xx", "server error"],
  ["challenge_failed", "challenge not answered"],
]);

/** @param {string} code Why a webhook failed, such as `http_5xx`. */
export const failure = (code) => CODES.get(code) ?? words(code);

/** @param {string} name Such as `bad_signature`. */
export const words = (name) => name.replaceAll("_", " ").replace(/\b(http|tls)\b/, (it) => it.toUpperCase());

/** @param {string} text Left as it is if it starts with a key or a name, as in `where: …`. */
export const capital = (text) => text.replace(/^[a-z](?=[a-z']*( |$))/, (letter) => letter.toUpperCase());

/** @param {{ key: unknown }} it A case. */
export const subjectOf = ({ key }) => [key].flat().map((part) => (typeof part === "string" ? part : JSON.stringify(part))).join(" · ");

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 90) return `${Math.round(seconds)} s`;
  if (seconds < 90 * 60) return `${Math.round(seconds / 60)} min`;
  if (seconds < 48 * 3600) return `${Math.round(seconds / 3600)} h`;
  return `${Math.round(seconds / 86_400)} days`;
}

/**
 * @param {string} start
 * @param {Maybe<string>} end
 */
export function took(start, end) {
  if (!end) return "";
  const millis = Date.parse(end) - Date.parse(start);
  return millis < 1000 ? `${millis} ms` : span(millis / 1000);
}

/** @param {string | number} time */
export const dated = (time) => new Date(time).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** @param {Maybe<string | number>} time */
export function when(time) {
  if (!time) return h("span.muted", {}, "never");
  const date = new Date(time);
  const past = (Date.now() - date.getTime()) / 1000;
  const text = Math.abs(past) < 3 ? "just now" : past > 0 ? `${span(past)} ago` : `in ${span(-past)}`;
  return h("time", { datetime: date.toISOString(), title: dated(time) }, text);
}

/**
 * Formats a message from Rouse, and shows the parts in backticks as code. A webhook's failure in brackets becomes words.
 *
 * @param {string} text
 * @returns {Child}
 */
export function prose(text) {
  const inWords = (/** @type {string} */ part) => part.replace(/(?<=\()\w+(?=\))/g, (code) => CODES.get(code) ?? code);
  return text.split(/`([^`\n]+)`/).map((part, index) => (index % 2 ? h("code", {}, part) : dotted(inWords(part))));
}

/**
 * @param {Child} text
 * @param {string} [kind]
 */
export const block = (text, kind = "text") => h(`pre.${kind}`, { tabindex: 0 }, text);

/** Beyond this many characters, colouring would make a page slow. */
const MOST_COLOURED = 50_000;

const JSON_TOKEN = /("(?:[^"\\]|\\.)*")(\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"]+/g;

/**
 * Indents and colours JSON text without parsing it, so every number keeps its digits.
 *
 * @param {string} text
 */
export function jsonText(text) {
  if (text.length > MOST_COLOURED) return block(text, "json");
  let depth = 0;
  const line = () => `\n${"  ".repeat(depth)}`;
  const parts = Array.from(text.matchAll(JSON_TOKEN), ([token, string, colon]) => {
    if (string) return colon ? [h("span.key", {}, string), ": "] : h("span.string", {}, string);
    if (token === "{" || token === "[") depth += 1;
    if (token === "}" || token === "]") depth = Math.max(0, depth - 1);
    if (/^[{[,]$/.test(token)) return token + line();
    if (/^[}\]]$/.test(token)) return line() + token;
    return h("span.literal", {}, token);
  });
  return block(parts, "json");
}

/** @param {unknown} value */
export const json = (value) => jsonText(JSON.stringify(value));
