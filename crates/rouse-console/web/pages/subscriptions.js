// Clients' webhook subscriptions on this gateway.

import { at, get, post, remove, search } from "../lib/api.js";
import { button, field, form, input } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { count, dated, dotted, failure, number, span, when } from "../lib/format.js";
import { eventAddress, go, refine } from "../lib/navigation.js";
import { badge, body, chips, code, empty, facts, link, muted, page, panel, second, table } from "../lib/parts.js";

const MOST = 200;

/** @param {Subscription} it */
const health = (it) => badge(it.health, it.health === "ok" ? "Healthy" : undefined);

/** @param {Subscription} it */
const owed = (it) => `${count(it.owed, "event")}${it.moreMayBeOwed ? " or more" : ""}`;

/** @param {Subscription} it */
const lag = (it) => (it.lagSeconds > 0 ? span(it.lagSeconds) : muted("none"));

/**
 * @param {string} id
 * @param {Record<string, Maybe<string>>} choice With nothing set, all that were given up are sent.
 */
async function replay(id, choice) {
  const { replayed, moreMayFollow, prunedUntil } = await post(at`subscriptions/${id}/replay` + search(choice));
  const sent = replayed || moreMayFollow ? `Sending ${count(replayed, "event")}${moreMayFollow ? " or more" : ""} again.` : "The log has no such event for it.";
  return prunedUntil ? `${sent} The events up to ${dated(prunedUntil)} have left the log.` : sent;
}

/**
 * @param {string} id
 * @param {string} [event] The one event to send.
 */
export const replayButton = (id, event) => button("Replay", () => replay(id, { event }), { kind: event ? "plain" : "primary" });

/** @param {string} id */
function replayForm(id) {
  const work = (/** @type {import("../lib/controls.js").Typed} */ typed) => {
    const time = (/** @type {string} */ name) => typed.text(name) && new Date(typed.text(name)).toISOString();
    return replay(id, { since: time("since"), until: time("until") });
  };
  return panel(
    { title: "Send a period's events again" },
    body(
      form(
        { submit: "Send again", work, kind: "plain" },
        h(
          "div.fields",
          {},
          field("From", input("since", { type: "datetime-local", required: true }), "In your time zone. Events that were delivered are sent too."),
          field("Until", input("until", { type: "datetime-local" }), "Optional. The default is now."),
        ),
      ),
    ),
  );
}

/**
 * The customer that the page's query names.
 *
 * @param {Visit} visit
 */
export const customerOf = (visit) => ({ client: visit.query.get("client"), pins: visit.query.get("pins") });

/**
 * A form that narrows the page to one customer.
 *
 * @param {Visit} visit
 * @param {Child} [beside]
 */
export function customerForm(visit, beside) {
  const { client, pins } = customerOf(visit);
  const work = async (/** @type {import("../lib/controls.js").Typed} */ typed) => {
    const wanted = { client: typed.text("client"), pins: typed.text("pins") };
    // A refusal then shows in the form, and not in place of the page.
    await get(`subscriptions${search({ ...wanted, limit: 1 })}`);
    refine(wanted);
  };
  return form(
    { submit: "Find", work, beside, kind: "plain" },
    h(
      "div.fields",
      {},
      field("Client", input("client", { value: client, placeholder: "A token's name, or an OAuth subject" })),
      field("Pinned to", input("pins", { value: pins, placeholder: '{"shop": "acme"}' })),
    ),
  );
}

/** @type {Page} */
export async function subscriptions(visit) {
  const customer = customerOf(visit);
  const isNarrowed = Boolean(customer.client || customer.pins);
  /** @type {Subscription[]} */
  const all = await get(`subscriptions${search({ ...customer, limit: MOST })}`);
  const trouble = (/** @type {Subscription} */ it) =>
    it.endedAt ? [when(it.endedAt), `, since ${it.endCause}. Still owed: ${owed(it)}.`] : it.failedSince && it.lastError && failure(it.lastError);
  const list = table(all, (it) => it.id, {
    Callback: (it) => [link(at`/subscriptions/${it.id}`, it.callback), second(`${it.id.slice(0, 12)}…`)],
    Client: (it) => [it.client, second(chips(it.pins))],
    Event: (it) => [dotted(it.name), second(chips(it.arguments))],
    Health: (it) => [health(it), second(trouble(it))],
    Lag: lag,
    "Given up": (it) => (it.givenUp ? number(it.givenUp) : muted("none")),
  });
  const none = isNarrowed
    ? empty("subscriptions", "No such subscriptions", "Clients that poll or stream keep their own place, so they are not listed.")
    : empty(
        "subscriptions",
        "No webhook subscriptions",
        "Give a client a token, and it can subscribe at `/mcp`. Clients that poll or stream keep their own place, so they are not listed.",
        h("a.button.primary", { href: "/tokens" }, "Create a token"),
      );
  const erase = link(`/erase${search({ pins: customer.pins })}`, "Erase a customer's events");
  return page(
    { title: "Subscriptions", lead: "Webhooks that clients hold on this gateway, with those in trouble first and those that have ended last." },
    panel({ key: "customer" }, body(customerForm(visit, erase))),
    panel({}, all.length ? list : none),
    all.length === MOST && h("p.muted", {}, `These are the first ${MOST}. `, code("rouse subscription list"), " shows them all."),
  );
}

/** @type {Page} */
export async function subscription({ subject: id }) {
  /** @type {SubscriptionDetail} */
  const it = await get(at`subscriptions/${id}`);
  const end = async () => {
    await remove(at`subscriptions/${id}`);
    go("/subscriptions");
    return "Removed.";
  };
  const ask = it.endedAt
    ? "Remove the record of this subscription?"
    : "Remove this subscription? Its client gets no more events unless it subscribes again.";
  const event = (/** @type {{ eventId: string }} */ { eventId }) => link(eventAddress(eventId), h("span.clip", { title: eventId }, eventId));
  return page(
    {
      title: it.callback,
      state: health(it),
      parent: ["/subscriptions", "Subscriptions"],
      actions: button("Remove", end, { ask }),
    },
    panel(
      {},
      body(
        facts([
          ["Event", link(at`/event-types/${it.name}`, dotted(it.name))],
          ["Filters", chips(it.arguments)],
          ["Client", link(`/subscriptions${search({ client: it.client })}`, it.client)],
          ["Pinned to", chips(it.pins)],
          ["Lag", !it.endedAt && lag(it)],
          ["Ended", it.endedAt && [when(it.endedAt), `, since ${it.endCause}`]],
          it.endedAt ? ["Still owed", owed(it)] : ["On their way", count(it.unsettled, "event")],
          ["Failing", !it.endedAt && it.failedSince && [failure(it.lastError ?? "it failed"), ", first ", when(it.failedSince)]],
          ["Next attempt", it.nextAttemptAt && when(it.nextAttemptAt)],
          ["Lapses", !it.endCause && it.refreshBefore && [when(it.refreshBefore), ", unless it is refreshed"]],
          ["Id", code(it.id)],
        ]),
      ),
    ),
    it.owedEvents.length > 0 &&
      panel(
        { title: "Still owed", aside: muted("Replay them once the client has subscribed again") },
        table(it.owedEvents, (row) => row.eventId, { Event: event, Received: (row) => when(row.storedAt) }),
      ),
    it.givenUp > 0 &&
      panel(
        { title: ["Given up", h("span.count", {}, number(it.givenUp))], aside: !it.endCause && replayButton(id), key: "given up" },
        table(it.givenUpEvents, (row) => row.eventId, {
          Event: event,
          Why: (row) => failure(row.reason),
          Received: (row) => when(row.storedAt),
        }),
      ),
    it.failedAttempts.length > 0 &&
      panel(
        { title: "Failed attempts", aside: muted(`The latest ${it.failedAttempts.length}`) },
        table(it.failedAttempts, (row) => row.at + row.eventId, {
          Event: event,
          Error: (row) => failure(row.error),
          When: (row) => when(row.at),
        }),
      ),
    !it.endedAt && replayForm(id),
  );
}
