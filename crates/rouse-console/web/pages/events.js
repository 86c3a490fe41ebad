// The log, newest first, and finding an event in it.

import { get, Refusal, search } from "../lib/api.js";
import { field, input, select } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { count, dated, dotted, number, when } from "../lib/format.js";
import { eventAddress, go } from "../lib/navigation.js";
import { badge, empty, folded, link, muted, notice, page, panel, table } from "../lib/parts.js";
import { typesOf } from "./event-types.js";

const PAGE = 50;

/** The keys of the address that make a search. Without them, the list is live. */
const CRITERIA = ["q", "outcome", "trigger", "filter", "value", "since", "until"];

/** @type {[string, string][]} */
const OUTCOMES = [["", "Any outcome"], ["failed", "Failed"], ["waiting", "Waiting"], ["done", "Done"], ["skipped", "Skipped"], ["none", "No run"]];

/** What the page last showed, so that Back finds the same rows without a new search. */
let last = /** @type {{ address: string, found: FoundEvents } | undefined} */ (undefined);

/** @param {FoundEvents} found */
const goesOn = ({ events, next }) => Boolean(next) && events.length < PAGE;

/**
 * The live list, or else the search with one more part of the log.
 *
 * @param {Visit} visit
 * @param {Record<string, string>} asked
 * @param {boolean} isSearch
 */
async function find(visit, asked, isSearch) {
  const address = location.search;
  const state = visit.state(() => ({ found: visit.isReturn && last?.address === address ? last.found : undefined, isStill: isSearch }));
  const before = state.found;
  if (!state.isStill || !before) {
    /** @type {FoundEvents} */
    const found = await get(`events${search({ ...asked, limit: PAGE })}`);
    // New events may have pushed the one that the user comes back from off this page.
    const isOpened = (/** @type {EventRow} */ event) => eventAddress(event.eventId) === history.state?.link;
    if (before?.events.some(isOpened) && !found.events.some(isOpened) && !visit.isDrawn) state.isStill = true;
    else state.found = found;
  } else if (goesOn(before) && visit.isDrawn) {
    /** @type {FoundEvents} */
    const more = await get(`events${search({ ...asked, before: before.next, limit: PAGE - before.events.length })}`);
    state.found = { ...more, events: [...before.events, ...more.events], searched: before.searched + more.searched, isId: before.isId };
  }
  const found = /** @type {FoundEvents} */ (state.found);
  last = { address, found };
  return { found, isStill: state.isStill };
}

/** @type {Page} */
export async function events(visit) {
  const asked = Object.fromEntries(visit.query);
  const isSearch = CRITERIA.some((key) => asked[key]);
  const head = { title: "Events", lead: "Open one to see what it set off, or why it did not." };
  const [{ types }, triggers] = await Promise.all([typesOf(visit, null), /** @type {Promise<Trigger[]>} */ (visit.once("triggers"))]);
  const form = finder(asked, types, triggers);
  let found, isStill;
  try {
    ({ found, isStill } = await find(visit, asked, isSearch));
  } catch (error) {
    if (!(error instanceof Refusal && [400, 404].includes(error.status))) throw error;
    return page(head, form, notice("bad", error.message));
  }
  const isSearching = isStill && goesOn(found);
  if (isSearching) visit.every = 0;
  const address = (/** @type {Maybe<number>} */ before) => `/events${search({ ...asked, before })}`;
  const none =
    isSearch || asked.name || asked.before
      ? empty("events", "No such events", "The log keeps events for `retention`. One that never arrived may have been refused.", refused())
      : empty(
          "events",
          "No events yet",
          "Send a test event, or run `rouse publish`. If a provider has sent some, see whether they were refused.",
          h("div.row", {}, h("a.button.primary", { href: "/event-types" }, "Send a test event"), refused()),
        );
  return page(
    head,
    form,
    found.isId && h("p", { "data-key": "id" }, "An event has exactly this id. ", link(eventAddress(asked.q.trim()), "Open its trail"), "."),
    h("p.muted.progress", { role: "status", "data-key": "progress" }, isSearch && progress(found, isSearching)),
    found.events.length ? panel({}, eventTable(found.events, asked.q ?? "")) : !isSearching && !found.isId && panel({}, none),
    h(
      "div.row.pager",
      { "data-key": "pager" },
      (asked.before || (isStill && !isSearch)) && h("a.button.plain", { href: address(null) }, "Newest"),
      found.next && !isSearching && h("a.button.plain", { href: address(found.next) }, "Older"),
    ),
  );
}

const refused = () => h("a.button.plain", { href: "/refused" }, "See what was refused");

/**
 * @param {FoundEvents} found
 * @param {boolean} isSearching
 */
function progress({ events, searched, left, reached }, isSearching) {
  const result = `Found ${number(events.length)} in ${count(searched, "event")}${reached ? `, back to ${dated(reached)}` : ""}.`;
  return `${isSearching ? "Searching… " : ""}${result}${left ? ` That leaves ${count(left, "older event")} to search.` : ""}`;
}

/** @param {string | undefined} time */
function localTime(time) {
  const date = new Date(time ?? NaN);
  return Number.isNaN(date.getTime()) ? "" : new Date(date.getTime() - date.getTimezoneOffset() * 60_000).toISOString().slice(0, 16);
}

/**
 * @param {Record<string, string>} asked
 * @param {EventType[]} types
 * @param {Trigger[]} triggers
 */
function finder(asked, types, triggers) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const typed = [...new FormData(/** @type {HTMLFormElement} */ (event.target))].map(([key, value]) => [key, String(value).trim()]);
    const values = Object.fromEntries(typed);
    for (const key of ["since", "until"]) values[key] &&= new Date(values[key]).toISOString();
    if (!values.value) values.filter = "";
    go(`/events${search(values)}`);
  };
  const choice = (/** @type {string} */ name, /** @type {string} */ label, /** @type {(string | [string, string])[]} */ options) => {
    const control = select(name, options, asked[name], () => document.forms.namedItem("finder")?.requestSubmit());
    control.ariaLabel = label;
    return control;
  };
  const own = types.filter((type) => !asked.name || type.name === asked.name);
  const filters = [...new Set([...own.flatMap((type) => Object.keys(type.inputSchema.properties ?? {})), asked.filter ?? []].flat())].sort();
  const time = (/** @type {string} */ name) => input(name, { type: "datetime-local", value: localTime(asked[name]), max: "9999-01-01T00:00" });
  const more = folded(
    "By time, filter or trigger",
    h(
      "div.fields",
      {},
      field("Since", time("since")),
      field("Until", time("until")),
      filters.length > 0 && [field("Filter", select("filter", filters, asked.filter)), field("Has the value", input("value", { value: asked.value }))],
      field("Trigger", select("trigger", [["", "Any"], ...triggers.map(({ name }) => name)], asked.trigger)),
    ),
  );
  more.toggleAttribute("open", ["since", "until", "value", "trigger"].some((key) => asked[key]));
  const label = "Find text or part of an id";
  return h(
    "form.finder",
    { onsubmit, name: "finder", role: "search", autocomplete: "off" },
    h(
      "div.row",
      {},
      input("q", { type: "search", value: asked.q, placeholder: label, "aria-label": label }),
      choice("name", "Event type", [["", "All types"], ...types.map((type) => type.name)]),
      choice("outcome", "Outcome", OUTCOMES),
      h("button.primary", { type: "submit", name: "go" }, "Search"),
    ),
    more,
  );
}

/**
 * @param {string} text
 * @param {string} wanted
 */
function marked(text, wanted) {
  const words = wanted.split(/\s+/).filter(Boolean).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return words.length ? text.split(new RegExp(`(${words.join("|")})`, "i")).map((part, index) => (index % 2 ? h("mark", {}, part) : part)) : text;
}

/**
 * @param {EventRow[]} rows
 * @param {string} wanted
 */
function eventTable(rows, wanted) {
  return table(rows, (event) => event.seq, {
    Event: (event) => link(eventAddress(event.eventId), dotted(event.name)),
    Id: (event) => h("span.clip.id", { title: event.eventId }, marked(event.eventId, wanted)),
    Data: (event) => h("span.clip.preview", {}, marked(event.preview, wanted)),
    Outcome: ({ outcomes }) => (outcomes[0] === "none" ? muted("no run") : h("span.chips", {}, outcomes.map((it) => badge(it)))),
    Received: (event) => when(event.storedAt),
  });
}
