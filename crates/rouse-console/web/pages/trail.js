// What became of one event, and why.

import { at, get, search } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { capital, count, dated, failure, jsonText, prose, when } from "../lib/format.js";
import { badge, body, chips, code, codes, empty, folded, link, muted, page, panel, step, table, tone } from "../lib/parts.js";
import { runActions, runSteps, triggerLink } from "./runs.js";
import { customerForm, customerOf, replayButton } from "./subscriptions.js";

/** @type {Record<string, string>} */
const VERDICTS = { unmatched: "No match", unknown: "Not known" };

/** @type {Page} */
export async function trail(visit) {
  const customer = customerOf(visit);
  const isNarrowed = Boolean(customer.client || customer.pins);
  /** @type {[Trail, Trigger[]]} */
  const [{ eventId, events, notes }, triggers] = await Promise.all([get(`trail${search({ id: visit.subject, ...customer })}`), get("triggers")]);
  const narrowing = folded("Only one customer's subscriptions", customerForm(visit));
  narrowing.toggleAttribute("open", isNarrowed);
  const unknown = empty(
    "events",
    "No event has this id",
    "It may never have arrived, have been refused, or be older than `retention`.",
    h("div.row", {}, h("a.button.primary", { href: at`/events?q=${eventId}` }, "Search for this text"), h("a.button.plain", { href: "/refused" }, "See what was refused")),
  );
  return page(
    { title: events.length === 1 ? events[0].name : "Event", lead: code(eventId), parent: ["/events", "Events"] },
    (isNarrowed || events.some((event) => event.subscriptions.length > 0)) && narrowing,
    events.length ? events.map((event) => story(event, events.length > 1 || event.eventId !== eventId, isNarrowed, triggers)) : panel({}, unknown),
    events.length > 0 &&
      h("section.notes", { "data-key": "notes" }, h("h2", {}, "What this page knows"), h("ul", {}, notes.map((note) => h("li", {}, prose(note))))),
  );
}

/**
 * @param {TrailEvent} event
 * @param {boolean} named Whether to show the event's type and id, because the page's heading lacks either.
 * @param {boolean} isNarrowed Whether the trail is only one customer's.
 * @param {Trigger[]} triggers
 */
function story(event, named, isNarrowed, triggers) {
  const notTheirs = empty("subscriptions", "No such subscriptions", "That client has no webhook subscription to this type.");
  const unheard = empty(
    "triggers",
    "Nothing listens to this type",
    "No trigger and no webhook subscription is for it. Clients that poll or stream leave no record.",
    h("a.button.primary", { href: at`/new-trigger?event=${event.name}` }, "Create a trigger"),
  );
  const leftOut = [
    event.otherTriggers > 0 && `${count(event.otherTriggers, "trigger")} for other types`,
    event.moreSubscriptions > 0 && `${count(event.moreSubscriptions, "more subscription")}`,
  ].filter(Boolean);
  return h(
    "div.split",
    {},
    h(
      "div.stack",
      {},
      event.triggers.map((trigger) => triggerTrail(event.eventId, trigger, triggers)),
      event.subscriptions.map((subscription) => subscriptionTrail(event.eventId, subscription)),
      event.triggers.length + event.subscriptions.length === 0 && panel({}, isNarrowed ? notTheirs : unheard),
      leftOut.length > 0 && h("p.muted", {}, `Not shown: ${leftOut.join(", and ")}.`),
    ),
    panel(
      { title: named ? `Received as ${event.name}` : "Received", aside: muted(dated(event.receivedAt)) },
      body(named && h("p", {}, "Its id is ", code(event.eventId), "."), jsonText(event.data), h("p.muted", {}, "Its own timestamp is ", event.timestamp, "."), h("div.row", {}, link(at`/erase?event=${event.eventId}`, "Erase this event"))),
    ),
  );
}

/** @param {Outcome} outcome */
function verdict({ verdict, inferred }) {
  const guess = h("span.tag", { title: "Worked out now, and not recorded at the time" }, "inferred");
  return [inferred && guess, badge(verdict, VERDICTS[verdict])];
}

/** @param {Miss[]} misses */
export function missTable(misses) {
  return (
    misses.length > 0 &&
    table(misses, (miss) => `${miss.filter} ${miss.pinned}`, {
      Filter: (miss) => [miss.filter, miss.pinned && muted(" (pinned on its token)")],
      Wants: (miss) => codes(miss.wanted, "nothing"),
      "The event has": (miss) => codes(miss.found, "nothing"),
    })
  );
}

/**
 * @param {string} id
 * @param {TrailEvent["triggers"][number]} trigger
 * @param {Trigger[]} all
 */
function triggerTrail(id, trigger, all) {
  const { name, fate, run } = trigger;
  const gate = fate && (fate.fate === "run" ? "passed" : fate.fate);
  return panel(
    { title: [muted("Trigger"), triggerLink(name, all)], aside: verdict(trigger), key: name },
    body(
      h("p", {}, prose(capital(trigger.summary))),
      missTable(trigger.misses),
      fate &&
        gate &&
        h(
          "ol.steps",
          {},
          step({ kind: "good", title: "Matched, and taken in", time: when(fate.acceptedAt), key: "in" }),
          step({ kind: tone(gate), title: `Gate: ${gate}`, key: "gate" }, gate !== "passed" && h("p.muted", {}, prose(capital(fate.reason)))),
          run && runSteps(run),
        ),
      h(
        "div.row",
        { "data-key": "actions" },
        run && [runActions(run), link(at`/runs/${run.id}`, "Open the run")],
        !run && all.some((it) => it.name === name) && link(at`/triggers/${name}?event=${id}`, "Test the trigger on this event"),
      ),
    ),
  );
}

/**
 * @param {string} eventId
 * @param {TrailEvent["subscriptions"][number]} subscription
 */
function subscriptionTrail(eventId, subscription) {
  const { id, callback, client, pins, attempts } = subscription;
  const attempt = (/** @type {(typeof attempts)[number]} */ { at: time, error }, /** @type {number} */ index) =>
    step({ kind: "bad", title: ["Attempt failed: ", failure(error)], time: when(time), key: String(index) });
  return panel(
    { title: [muted("Webhook"), link(at`/subscriptions/${id}`, callback)], aside: verdict(subscription), key: id },
    body(
      h("p", {}, prose(capital(subscription.summary)), " ", muted(["Subscribed by ", client, "."]), " ", chips(pins)),
      missTable(subscription.misses),
      attempts.length > 0 && h("ol.steps", {}, attempts.map(attempt)),
      subscription.replayable && h("div.row", {}, replayButton(id, eventId)),
    ),
  );
}
