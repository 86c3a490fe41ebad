// Maps URLs to pages. The first path segments must match those in `pages.rs`.

import { Refusal } from "./lib/api.js";
import { approval, approvals } from "./pages/approvals.js";
import { card } from "./pages/card.js";
import { cases, conversation } from "./pages/cases.js";
import { connections } from "./pages/connections.js";
import { costs } from "./pages/costs.js";
import { erase } from "./pages/erase.js";
import { eventType, eventTypes } from "./pages/event-types.js";
import { events } from "./pages/events.js";
import { overview } from "./pages/overview.js";
import { refused } from "./pages/refused.js";
import { run, runs } from "./pages/runs.js";
import { subscription, subscriptions } from "./pages/subscriptions.js";
import { tokens } from "./pages/tokens.js";
import { trail } from "./pages/trail.js";
import { triggerForm } from "./pages/trigger-form.js";
import { trigger, triggers } from "./pages/triggers.js";

/**
 * `all` is the list page, `one` is the page for one item, and `under` is their menu entry.
 *
 * @type {Record<string, { all: Page, one?: Page, under?: string }>}
 */
const ROUTES = {
  "": { all: overview },
  approvals: { all: approvals, one: approval },
  cards: { all: approvals, one: card, under: "connections" },
  cases: { all: cases, one: conversation },
  connections: { all: connections },
  costs: { all: costs },
  "edit-trigger": { all: triggers, one: triggerForm, under: "triggers" },
  erase: { all: erase, under: "events" },
  "event-types": { all: eventTypes, one: eventType },
  events: { all: events, one: trail },
  "new-trigger": { all: triggerForm, under: "triggers" },
  refused: { all: refused },
  runs: { all: runs, one: run },
  subscriptions: { all: subscriptions, one: subscription },
  tokens: { all: tokens },
  triggers: { all: triggers, one: trigger },
};

/** @type {(typeof ROUTES)[string]} */
const UNKNOWN = { all: () => Promise.reject(new Refusal(404, "The console has no page at this address.")) };

export function currentRoute() {
  const [, first, ...rest] = location.pathname.split("/");
  const isKnown = Object.hasOwn(ROUTES, first);
  const { all, one = all, under = first } = isKnown ? ROUTES[first] : UNKNOWN;
  const subject = new URLSearchParams(location.search).get("id") ?? decoded(rest.join("/"));
  return { page: subject ? one : all, subject, section: isKnown ? `/${under}` : "" };
}

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}
