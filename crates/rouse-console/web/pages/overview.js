// Recent traffic, and what needs the owner's attention.

import { at, get } from "../lib/api.js";
import { chart, tile } from "../lib/chart.js";
import { filter } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { capital, compact, count, dated, dollars, dotted, number, prose, span, waitingEvents, when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { eventAddress } from "../lib/navigation.js";
import { badge, body, code, folded, link, muted, page, panel, second, step, table } from "../lib/parts.js";
import { cardTitle } from "./card.js";

const LATEST = 6;

/** More rows than this would push the rest of the page out of sight. */
const MOST_IN_VIEW = 6;

/** More requests than this share one row, so that they hide no failure. */
const MOST_REQUESTS = 3;

/** @type {[string, string][]} */
const SPANS = [
  ["1", "Last hour"],
  ["24", "Last 24 hours"],
  ["168", "Last 7 days"],
];

/** @type {Record<string, (subject: string) => string>} */
const WHERE = {
  approval: (id) => (id ? at`/approvals/${id}` : "/approvals"),
  trigger: (name) => at`/triggers/${name}`,
  run: (id) => (id ? at`/runs/${id}` : "/runs?state=held"),
  subscription: (id) => at`/subscriptions/${id}`,
  delivery: () => "/runs",
  source: () => "/refused",
  refusals: () => "/refused",
  connection: () => "/connections",
};

/** @type {Page} */
export async function overview(visit) {
  /** @type {[Status, Bucket[], FoundEvents, RunSummary[], Waiting]} */
  const [status, buckets, { events }, runs, waiting] = await Promise.all([
    get("status"),
    get(at`activity?hours=${visit.query.get("hours") ?? 1}`),
    get(`events?limit=${LATEST}`),
    get(`runs?limit=${LATEST}`),
    get("approvals"),
  ]);
  return page(
    { title: "Overview", lead: summary(status), actions: filter(visit, "hours", "Period", SPANS) },
    attention(status.attention, waiting.cards),
    tiles(status, buckets),
    status.paused.length > 0 && paused(status.paused),
    runs.length === 0 && status.subscriptions.total === 0 && firstSteps(status),
    h("div.columns", { "data-key": "latest" }, latestEvents(events), latestRuns(runs)),
    status.sources.length > 0 && sources(status),
  );
}

/** @param {Status} status */
function summary({ log, sources, triggers, subscriptions }) {
  return [
    count(sources.length, "source"),
    `${count(triggers.on, "trigger")} on`,
    count(subscriptions.total, "subscription"),
    `${count(log.events, "event")} stored`,
  ].join(" · ");
}

/**
 * @param {string} spec
 * @param {Element[]} rows
 */
function shortList(spec, rows) {
  const rest = rows.slice(MOST_IN_VIEW);
  const more = folded(`Show ${number(rest.length)} more`, h(spec, {}, rest));
  // It stays open when the number changes.
  more.setAttribute("data-key", "more");
  return [h(spec, {}, rows.slice(0, MOST_IN_VIEW)), rest.length > 0 && more];
}

/**
 * @param {Attention[]} items
 * @param {Card[]} cards
 */
function attention(items, cards) {
  const row = (/** @type {string} */ text, /** @type {string | undefined} */ href) =>
    h(
      "li",
      { "data-key": href },
      h(href ? "a" : "div", { href }, h("span", {}, prose(text)), href && icon("next")),
    );
  const itemRow = (/** @type {Attention} */ item) => row(item.text, WHERE[item.topic]?.(item.subject));
  const isRequest = (/** @type {Attention} */ item) => item.topic === "approval" && item.subject;
  const requests = [...cards.map((card) => row(cardTitle(card), at`/cards/${card.op_id}`)), ...items.filter(isRequest).map(itemRow)];
  const rows = [
    ...(requests.length > MOST_REQUESTS ? [row(`${number(requests.length)} requests wait for your answer.`, "/approvals")] : requests),
    ...items.filter((item) => !isRequest(item)).map(itemRow),
  ];
  if (rows.length === 0) return h("p.calm", {}, icon("good"), "Nothing needs you.");
  return panel({ title: ["Needs you", h("span.count", {}, rows.length)], key: "attention" }, shortList("ul.attention", rows));
}

/** @param {Status["paused"]} triggers */
function paused(triggers) {
  const row = (/** @type {Status["paused"][number]} */ it) =>
    h("li", { "data-key": it.name }, h("a", { href: at`/triggers/${it.name}` }, h("span.name", {}, it.name), h("span", {}, `${waitingEvents(it)} waiting`)));
  return panel({ title: "Paused triggers" }, shortList("ul.list", triggers.toSorted((a, b) => b.waiting - a.waiting).map(row)));
}

/**
 * @param {Status} status
 * @param {Bucket[]} buckets
 */
function tiles({ subscriptions, triggers, runs }, buckets) {
  /** @typedef {Exclude<keyof Bucket, "start">} Figure */
  const sum = (/** @type {Figure} */ key) => buckets.reduce((total, bucket) => total + bucket[key], 0);
  const history = (/** @type {Figure} */ key, spell = number) => chart(buckets.map((it) => [dated(it.start), it[key]]), spell);
  const counted = (/** @type {Figure} */ key, /** @type {Omit<Parameters<typeof tile>[0], "figure">} */ head) =>
    tile({ ...head, figure: compact(sum(key)) }, history(key));
  const lag =
    subscriptions.lagSeconds > triggers.lagSeconds
      ? { href: "/subscriptions", figure: span(subscriptions.lagSeconds), note: "of the slowest webhook" }
      : { href: triggers.lagSeconds > 0 ? "/triggers?show=waiting" : "/triggers", figure: span(triggers.lagSeconds), note: "of the slowest trigger" };
  return h(
    "div.tiles",
    { "data-key": "tiles" },
    counted("events", { label: "Events", kind: "accent", href: "/events", note: "received" }),
    counted("runs", { label: "Runs", kind: "busy", href: "/runs", note: `${number(runs.running)}\u00a0running, ${number(runs.waiting)}\u00a0waiting` }),
    tile({ label: "Cost", kind: "good", href: "/costs", figure: dollars(sum("cost")), note: "of these runs" }, history("cost", dollars)),
    counted("failedRuns", { label: "Failed runs", kind: "bad", href: "/runs?state=failed", note: "after all retries" }),
    counted("failedAttempts", { label: "Failed webhooks", kind: "bad", href: "/subscriptions", note: "attempts" }),
    tile({ label: "Lag", kind: "warn", ...lag }, history("lagSeconds", span)),
  );
}

/** @param {Status} status */
function firstSteps({ sources, triggers, log }) {
  /** @type {[boolean, string, Child][]} */
  const steps = [
    [sources.length > 0, "Add a source", prose("Name one under `[sources]` in `rouse.toml`. `rouse init` writes a file to start from.")],
    [triggers.on + triggers.paused > 0, "Create a trigger", [link("/new-trigger", "Choose an event"), ", an agent, and where its answers go."]],
    [log.events > 0, "Send an event", [link("/event-types", "Pick a type"), " and send a test event, then follow its trail."]],
  ];
  const item = (/** @type {(typeof steps)[number]} */ [done, title, how]) =>
    step({ kind: done ? "good" : "plain", title, key: title }, h("p.muted", {}, how));
  return panel({ title: "First steps" }, body(h("ol.steps", {}, steps.map(item))));
}

/** @param {EventRow[]} events */
function latestEvents(events) {
  const row = (/** @type {EventRow} */ event) =>
    h(
      "li",
      { "data-key": event.seq },
      h("a", { href: eventAddress(event.eventId) }, h("span.name", {}, dotted(event.name)), muted(when(event.storedAt))),
    );
  return panel(
    { title: "Latest events", aside: link("/events", "All events") },
    events.length ? h("ul.list", {}, events.map(row)) : body(muted("None yet.")),
  );
}

/** @param {RunSummary[]} runs */
function latestRuns(runs) {
  const row = (/** @type {RunSummary} */ run) =>
    h(
      "li",
      { "data-key": run.id },
      h("a", { href: at`/runs/${run.id}` }, h("span.name", {}, run.trigger), badge(run.state), muted(when(run.startedAt))),
    );
  return panel(
    { title: "Latest runs", aside: link("/runs", "All runs") },
    runs.length ? h("ul.list", {}, runs.map(row)) : body(muted("None yet.")),
  );
}

/** @param {Status} status */
function sources(status) {
  return panel(
    { title: "Sources" },
    table(status.sources, (source) => source.name, {
      Source: (source) => source.name,
      Kind: (source) => code(source.kind),
      Fault: (source) => (source.fault ? [badge("failing"), second(prose(capital(source.fault)))] : muted("none")),
      "Latest event": (source) => when(source.lastEventAt),
    }),
  );
}
