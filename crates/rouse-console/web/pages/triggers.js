// Triggers: their terms, their state, and trying one on an event.

import { at, get, post, remove } from "../lib/api.js";
import { button, field, filter, form, input, searched } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { block, capital, dotted, number, prose, waitingEvents, when, words } from "../lib/format.js";
import { eventAddress, go } from "../lib/navigation.js";
import { badge, body, chips, code, codes, empty, facts, folded, link, muted, notice, page, panel, second, table } from "../lib/parts.js";
import { costPanel } from "./costs.js";
import { runTable } from "./runs.js";
import { missTable } from "./trail.js";

/** @type {Record<string, string>} */
const ORIGINS = {
  configuration: "From the configuration",
  command: "Added by you",
  request: "Asked for by an agent, and approved by you",
};

/** @param {Trigger} it */
function state({ state, fault, warnings }) {
  if (state !== "on" || warnings.length === 0) return badge(state);
  return badge(fault ? "failing" : "warning");
}

/** @param {Terms} terms */
export const eventNames = (terms) => [terms.event].flat().join(" or ");

/** @param {Trigger} it */
const waiting = (it) => [number(it.waiting), it.moreMayWait && muted(" or more"), it.nextRunAt && second(["Next run ", when(it.nextRunAt)])];

/** @param {Trigger} it */
function pauseOrResume({ name, state }) {
  return state === "on"
    ? button("Pause", () => post(at`triggers/${name}/pause`).then(() => `Paused ${name}.`), { key: "switch" })
    : button("Resume", () => post(at`triggers/${name}/resume`).then(() => `Resumed ${name}. It goes on from where it stopped.`), { key: "switch" });
}

/**
 * Starts a real run, and opens it.
 *
 * @param {string} name
 * @param {{ eventId?: string, fetch?: boolean }} event
 */
async function runNow(name, event) {
  const { subject, runId, reason } = await post(at`triggers/${name}/run`, event);
  if (runId) go(at`/runs/${runId}`);
  return runId ? `Started on ${subject}.` : `It is to run on ${subject}, and has not started yet: ${reason}`;
}

/** @type {[string, string, (it: Trigger) => boolean][]} */
const KINDS = [
  ["", "All triggers", () => true],
  ["trouble", "In trouble", (it) => it.state === "ended" || it.warnings.length > 0],
  ["waiting", "With waiting events", (it) => it.waiting > 0 || it.moreMayWait],
  ["paused", "Paused", (it) => it.state === "paused"],
];

/** @type {Page} */
export async function triggers(visit) {
  /** @type {Trigger[]} */
  const all = await get("triggers");
  const [kind, , isWanted] = KINDS.find(([value]) => value === visit.query.get("show")) ?? KINDS[0];
  const textsOf = (/** @type {Trigger} */ { name, terms }) => [name, terms.event, terms.agent, terms.deliver, JSON.stringify(terms.arguments)];
  const [box, shown, rest] = searched(visit, "Search the triggers", all.filter(isWanted), textsOf);
  const choice = (box || kind) && filter(visit, "show", "Show", KINDS.map(([value, label]) => [value, label]));
  const create = () => h("a.button.primary", { href: "/new-trigger" }, "Create a trigger");
  const list = table(shown, (it) => it.name, {
    Trigger: (it) => [link(at`/triggers/${it.name}`, it.name), second(it.reason), it.warnings.map((text) => h("div.second.cause", {}, prose(capital(text))))],
    State: state,
    When: ({ terms }) => [dotted(eventNames(terms)), terms.server !== "local" && muted(` on ${terms.server}`), second(chips(terms.arguments))],
    Then: ({ terms, isUnconfined }) => [terms.agent !== "none" && [terms.agent, muted(" → ")], terms.deliver.join(", "), isUnconfined && second("With no sandbox")],
    Waiting: waiting,
    Actions: pauseOrResume,
  });
  const none = all.length
    ? empty("triggers", "No such triggers", "Search for a part of a name, an event type, an agent or a destination.", h("a.button.plain", { href: "/triggers" }, "Show all"))
    : empty("triggers", "No triggers yet", "A trigger wakes an agent when an event comes, and sends its answer on. Create one here, or let an agent ask for one through `rouse mcp`.", create());
  return page(
    { title: "Triggers", lead: "Which events wake which agent, and where its answers go.", actions: all.length > 0 && [box, choice, create()] },
    panel({}, shown.length ? list : none),
    rest,
  );
}

/** @type {Page} */
export async function trigger(visit) {
  const name = visit.subject;
  /** @type {[Trigger, RunSummary[], Costs]} */
  const [it, runs, costs] = await Promise.all([get(at`triggers/${name}`), get(at`runs?trigger=${name}&limit=10`), get(at`costs?trigger=${name}`)]);
  const end = async () => {
    await remove(at`triggers/${name}`);
    go("/triggers");
    return `Removed ${name}.`;
  };
  const loss = it.waiting > 0 || it.moreMayWait ? `It has ${waitingEvents(it)} waiting, which will get no run.` : "No event waits for it.";
  const ask = `Remove ${name} for good? ${loss}`;
  const { instructions, ...terms } = it.terms;
  /** @type {Choices} */
  const { fetchable } = await visit.once("choices");
  const canFetch = terms.server === "local" && [terms.event].flat().some((type) => fetchable.includes(type));
  const needsNoEvent = (terms.batch && it.waiting > 0) || (terms.server === "local" && eventNames(it.terms).endsWith(".tick"));
  return page(
    {
      title: name,
      state: state(it),
      lead: `${ORIGINS[it.origin]}.`,
      parent: ["/triggers", "Triggers"],
      actions: [needsNoEvent && it.state !== "paused" && button("Run now", () => runNow(name, {})), h("a.button.plain", { href: at`/edit-trigger/${name}` }, "Edit"), pauseOrResume(it), it.origin !== "configuration" && button("Remove", end, { ask })],
    },
    notice("warn", it.reason),
    it.warnings.map((text) => notice(it.fault ? "bad" : "warn", text)),
    it.isUnconfined && notice("bad", `The agent ${it.terms.agent} has \`sandbox = false\`, so it runs as you and can do whatever you can.`),
    h(
      "div.split",
      { "data-key": "trigger" },
      h(
        "div.stack",
        {},
        tester(visit, it, canFetch),
        panel(
          { title: "Latest runs", aside: link(at`/runs?trigger=${name}`, "All runs") },
          runs.length ? runTable(runs, true) : body(muted("None yet.")),
        ),
      ),
      h(
        "div.stack",
        {},
        panel(
          { title: "Terms" },
          body(
            terms.agent !== "none" && block(instructions),
            it.reach && h("p", {}, prose(capital(it.reach))),
            facts(termKeys(terms).map((key) => [capital(words(key)), term(terms[key])])),
          ),
        ),
        costPanel(costs, link(at`/costs?trigger=${name}`, "More")),
        panel(
          { title: "Intake" },
          body(
            facts([
              ["Taken in", number(it.accepted)],
              ["Waiting", waiting(it)],
              ["Connected by", it.connectedBy],
              ["Last caught up", it.caughtUpAt && when(it.caughtUpAt)],
              ["Last gap", it.lastGapAt && when(it.lastGapAt)],
            ]),
          ),
        ),
      ),
    ),
  );
}

const FIRST_TERMS = ["server", "event", "arguments", "where", "agent", "tools", "deliver"];

/**
 * The keys of `terms`, with the most important first.
 *
 * @param {Json} terms
 */
export const termKeys = (terms) => [...new Set([...FIRST_TERMS.filter((key) => key in terms), ...Object.keys(terms)])];

/**
 * @param {unknown} value
 * @returns {Child}
 */
export function term(value) {
  if (Array.isArray(value)) return codes(value.map(String), "none");
  if (value && typeof value === "object") return chips(/** @type {Json} */ (value)) || muted("none");
  return value === undefined || value === null ? muted("none") : dotted(String(value));
}

/**
 * @param {Visit} visit
 * @param {Trigger} it
 * @param {boolean} canFetch
 */
function tester(visit, { name, state }, canFetch) {
  const shown = visit.state(() => ({ trial: /** @type {Trial | undefined} */ (undefined), fetch: false }));
  const work = async (/** @type {import("../lib/controls.js").Typed} */ typed) => {
    Object.assign(shown, { trial: undefined, fetch: false });
    const data = !typed.isFolded("data") && typed.text("data");
    shown.trial = await post(at`triggers/${name}/test`, data ? { data } : { eventId: typed.text("event") || null });
  };
  const fetchOne = async () => {
    shown.trial = undefined;
    Object.assign(shown, { trial: await post(at`triggers/${name}/test`, { fetch: true }), fetch: true });
  };
  const { trial, fetch } = shown;
  const canRun = trial?.eventId && trial.verdict === "passed" && trial.misses.length === 0 && state !== "paused";
  return panel(
    { title: "Test it" },
    body(
      form(
        { submit: "Test", work, kind: "plain", beside: [canFetch && button("Test on the latest from GitHub", fetchOne), muted("Nothing runs, and nothing is delivered.")] },
        field("Event id", input("event", { value: visit.query.get("event"), placeholder: "The latest event of its type" })),
        folded("Use data of your own instead", field("Data", h("textarea.mono", { name: "data", rows: 5, spellcheck: "false", placeholder: "{}" }))),
      ),
      h("div.stack", { role: "status", "data-key": "trial" }, trial && verdict(trial, fetch)),
      canRun && h("div.row", { "data-key": "run" }, button("Run it on this event", () => runNow(name, { eventId: trial.eventId, fetch })), muted("This is a real run, and its answer is delivered.")),
    ),
  );
}

/**
 * @param {Trial} trial
 * @param {boolean} isFetched Such an event is not stored, so it has no page.
 */
function verdict({ eventId, verdict, reason, prompt, output, misses, note }, isFetched) {
  const subject = isFetched ? code(eventId) : eventId ? link(eventAddress(eventId), eventId) : `${note ? "a sample" : "your data"}, taking its filters to match`;
  if (misses.length) return [h("div.row", {}, badge("unmatched", "No match"), h("span", {}, "on ", subject)), missTable(misses)];
  return [
    h("div.row", {}, badge(verdict), h("span", {}, "on ", subject)),
    note && h("p.muted", {}, note),
    reason && h("p", {}, prose(capital(reason))),
    h("h3", {}, prompt ? "What the agent would read" : "What would be delivered"),
    block(prompt ?? output),
  ];
}
