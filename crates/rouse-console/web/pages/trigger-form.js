// The form that creates or edits a trigger.

import { at, post } from "../lib/api.js";
import { button, copyButton, field, form, input, select } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { draftOf } from "../lib/draft.js";
import { block, capital, prose, words } from "../lib/format.js";
import { go, redraw, refine } from "../lib/navigation.js";
import { body, empty, facts, folded, notice, page, panel } from "../lib/parts.js";
import { typesOf } from "./event-types.js";
import { checkboxes, filterFields, filterJson, filterTexts } from "./filter-fields.js";
import { term, termKeys } from "./triggers.js";

/** @typedef {import("../lib/controls.js").Typed} Typed */
/** @typedef {import("../lib/draft.js").Values} Values */

const TEXTS = ["instructions", "where", "case", "max_runs", "max_daily_cost"];
const LISTS = ["tools", "ask", "from"];

/**
 * @param {Terms} terms
 * @returns {Values}
 */
function valuesOf(terms) {
  const [event, ...more] = [terms.event].flat();
  const filters = Object.entries(terms.arguments).map(([name, value]) => [`filter.${name}`, filterTexts(value)]);
  const texts = [...TEXTS, ...LISTS].map((key) => [key, [[terms[key] ?? ""].flat().join(", ")]]);
  const others = { server: [terms.server], event: [event], more: [more.join(", ")], agent: [terms.agent], deliver: terms.deliver, at: [terms.batch?.at ?? ""] };
  return { ...Object.fromEntries([...filters, ...texts]), ...others };
}

/**
 * The terms of the fields that count, and the keys of those that are empty.
 *
 * @param {Typed} typed
 * @param {[string, Schema][]} filters
 * @param {(name: string) => boolean} counts
 */
function termsOf(typed, filters, counts) {
  /** @type {Json} */
  const terms = {};
  const [unset, pairs] = /** @type {string[][]} */ ([[], []]);
  for (const key of [...TEXTS, ...LISTS].filter(counts)) {
    if (!typed.text(key)) unset.push(key);
    else terms[key] = LISTS.includes(key) ? typed.list(key) : typed.text(key);
  }
  for (const [name, schema] of filters.filter(([name]) => counts(`filter.${name}`))) {
    const text = typed.all(`filter.${name}`).join("\n").trim();
    if (text) pairs.push(`${JSON.stringify(name)}:${filterJson(schema, text)}`);
    else unset.push(`arguments.${name}`);
  }
  if (counts("server") && typed.text("server")) terms.server = typed.text("server");
  if (counts("event") || counts("more")) terms.event = [typed.text("event"), ...typed.list("more")];
  if (counts("agent")) terms.agent = typed.text("agent");
  if (counts("deliver")) terms.deliver = typed.all("deliver");
  if (counts("at") && typed.text("at")) terms.batch = { at: typed.text("at") };
  else if (counts("at")) unset.push("batch");
  return { terms, unset, arguments: `{${pairs}}` };
}

/** @type {Page} */
export async function triggerForm(visit) {
  const edited = visit.subject;
  /** @type {[Choices, Trigger | undefined]} */
  const [choices, it] = await Promise.all([visit.once("choices"), edited ? visit.once(at`triggers/${edited}`) : undefined]);
  const blank = { server: ["local"], agent: [choices.defaultAgent ?? choices.agents[0] ?? "none"], deliver: [choices.defaultDestination] };
  const draft = draftOf(`trigger.${edited}`, it ? valuesOf(it.terms) : blank);
  const value = (/** @type {string} */ name) => draft.values[name]?.[0];
  const server = visit.query.get("server") ?? value("server") ?? "local";
  const { types: offered, fault } = await typesOf(visit, server);
  const types = [...offered, ...(server === "local" ? choices.ownEvents : [])];
  const wanted = visit.query.get("event") ?? value("event");
  // The trigger's own type may be unlisted, as a chain's is, or while its server is down.
  const kept = it?.terms.server === server ? [it.terms.event].flat()[0] : undefined;
  const names = [...new Set([...types.map(({ name }) => name), ...(kept ? [kept] : [])])];
  const event = names.find((name) => name === wanted) ?? offered.at(0)?.name;
  const type = types.find(({ name }) => name === event);
  const filters = Object.entries(type?.inputSchema.properties ?? {});
  const [title, home] = it ? [`Edit ${edited}`, at`/triggers/${edited}`] : ["Create a trigger", "/triggers"];
  const head = { title, parent: /** @type {[string, string]} */ ([home, edited || "Triggers"]) };
  if (!event && choices.servers.length === 1) {
    const next = "Add a source under `[sources]` in `rouse.toml`, or connect a server that offers events.";
    const ways = [h("a.button.plain", { href: "/connections" }, "Connect a server"), h("a.button.plain", { href: at`/new-trigger?event=${choices.ownEvents[0].name}` }, "Use a schedule")];
    return page(head, panel({}, empty("types", "There are no events to listen to", next, h("div.row", {}, ways))));
  }

  const review = visit.state(() => ({ plan: /** @type {EditPlan | undefined} */ (undefined), edit: {} }));
  /**
   * @param {string} name
   * @param {string} done
   * @param {Maybe<string>} notStarted
   */
  const finish = (name, done, notStarted) => {
    draft.discard();
    go(at`/triggers/${name}`);
    return notStarted ? `${done} ${name}, but it gets no events yet: ${notStarted}` : `${done} ${name}.`;
  };
  const create = async (/** @type {Typed} */ typed) => {
    const [name, given] = [typed.text("name"), termsOf(typed, filters, () => true)];
    const { notStarted } = await post("triggers", { name, terms: given.terms, arguments: given.arguments });
    return finish(name, "Created", notStarted);
  };
  const compare = async (/** @type {Typed} */ typed) => {
    const differs = (/** @type {string} */ name) => draft.differs(name, typed.all(name));
    // Another type has other filters, so none of the old ones stays.
    const isOtherType = event !== kept;
    const edit = termsOf(typed, filters, (name) => differs(name) || (isOtherType && name.startsWith("filter.")));
    if (isOtherType) edit.unset = [...edit.unset.filter((key) => !key.startsWith("arguments.")), "arguments"];
    if (edit.terms.batch && it?.terms.batch?.quiet) edit.unset.push("batch.quiet", "batch.max_wait");
    review.plan = undefined;
    Object.assign(review, { plan: await post(at`triggers/${edited}/edit`, edit), edit });
  };
  const save = async () => {
    const { notStarted } = await post(at`triggers/${edited}/edit`, { ...review.edit, digest: review.plan?.digest });
    return finish(edited, "Changed", it?.state === "on" ? notStarted : undefined);
  };
  const oninput = (/** @type {Event} */ { target }) => {
    draft.save(/** @type {HTMLFormElement} */ (/** @type {HTMLInputElement} */ (target).form));
    const isOutdated = review.plan || !draft.isTyped;
    review.plan = undefined;
    if (isOutdated) redraw();
  };
  const discard = async () => {
    draft.discard();
    go(location.pathname);
  };
  /**
   * @param {string} label
   * @param {string} name
   * @param {string} placeholder
   * @param {string} [hint]
   */
  const line = (label, name, placeholder, hint) => field(label, input(name, { placeholder, value: value(name) }), hint);
  const agents = [...new Set([...choices.agents, value("agent") ?? "none"])].filter((name) => name !== "none");
  const fields = [
    !it && field("Name", input("name", { required: true, placeholder: "failed-builds", value: value("name") }), "Letters, digits, `-`, `_` and `.`"),
    h("h2", {}, "When"),
    choices.servers.length > 1 && field("Server", select("server", [...new Set([...choices.servers, server])], server, (server) => refine({ server, event: "" }))),
    notice("bad", fault ?? (event ? "" : "This server offers no events.")),
    field("Event", select("event", names, event, (event) => refine({ event })), type?.description),
    type && filterFields(type, draft.values),
    folded(
      "More types, or a digest",
      line("Also on", "more", "github.issues.opened", "Further event types, with commas between. Each must have the filters above."),
      line("Digest at", "at", "0 18 * * *", "A cron expression. Events then wait, and share one run at each of these times."),
    ),
    h("h2", {}, "Then"),
    field("Agent", select("agent", [...agents, ["none", "None: deliver the event itself"]], value("agent")), choices.agents.length === 0 && "Add one under `[agents]` in `rouse.toml`."),
    field("Instructions", h("textarea", { name: "instructions", rows: 4, placeholder: "Summarize this event in a few sentences." }, value("instructions"))),
    h("fieldset", { "data-key": "deliver" }, h("legend", {}, "Deliver to"), checkboxes("deliver", choices.destinations, draft.values.deliver)),
    folded(
      "Tools and limits",
      line("Tools", "tools", "github/get_*", "What its runs may call, with commas between. By default, nothing."),
      line("Ask first", "ask", "shop/refund", "Tools that its runs may call only once you approve each call."),
      line("From", "from", "trusted, octocat", "Whose events get a run: `anyone`, or `trusted` and any further people. By default, an agent with tools runs only for people whom the source trusts."),
      line("Only if", "where", "data.total > 100", "An expression that the event must pass."),
      line("Case", "case", "data.ticket", "An expression for the subject. Events with the same subject share a folder and a conversation."),
      line("Most runs", "max_runs", "60/h"),
      line("Most cost in a day", "max_daily_cost", "$10"),
    ),
  ];
  const beside = draft.isTyped && button("Discard the draft", discard, { kind: "quiet" });
  const options = it ? { submit: "Review", work: compare, kind: review.plan ? "plain" : "primary" } : { submit: "Create", work: create };
  return page(
    head,
    h(
      "div.measure",
      { oninput },
      panel({}, body(form({ ...options, beside }, fields), h("div.stack", { role: "status", "data-key": "difference" }, review.plan && difference(review.plan, save)))),
    ),
  );
}

/**
 * @param {EditPlan} plan
 * @param {() => Promise<string>} save
 */
function difference({ old, new: terms, origin, lines, unchecked }, save) {
  const keys = termKeys({ ...old, ...terms }).filter((key) => JSON.stringify(old[key]) !== JSON.stringify(terms[key]));
  if (keys.length === 0) return notice("plain", "It has these terms already.");
  const shown = (/** @type {Terms} */ given, /** @type {string} */ key) => (key === "instructions" ? block(given[key], "whole") : term(given[key]));
  return [
    h("h2", {}, "What changes"),
    facts(keys.map((key) => [capital(words(key)), [shown(terms, key), h("div.before", {}, "Until now: ", shown(old, key))]])),
    notice("warn", unchecked && `The event and its filters are not checked: ${unchecked}`),
    origin === "request" && notice("plain", "The edit makes it yours: the agent that asked for it can no longer change it."),
    lines
      ? [h("p", {}, prose("This trigger is in `rouse.toml`, so change these lines there.")), block(lines, "mono"), h("div.row", {}, copyButton(lines))]
      : h("div.row", {}, button("Save", save, { kind: "primary" }), h("span.muted", {}, "It keeps its inbox.")),
  ];
}
