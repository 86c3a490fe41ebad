// Runs, each with its prompt, tool calls, answer and deliveries.

import { at, get, post, remove, search } from "../lib/api.js";
import { button, filter } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { block, capital, count, dated, dollars, json, number, prose, took, when } from "../lib/format.js";
import { eventAddress } from "../lib/navigation.js";
import { badge, body, code, empty, facts, folded, link, muted, notice, page, panel, second, step, table, tone } from "../lib/parts.js";

export const FROM_RECORD = "The conversation was gone, so the agent went on from Rouse's record.";

const MOST = 100;
const STATES = ["waiting", "running", "held", "succeeded", "failed", "cancelled"];

/** @type {Page} */
export async function runs(visit) {
  const [trigger, state] = [visit.query.get("trigger"), visit.query.get("state")];
  /** @type {[RunSummary[], Backlog[], Delivery[], Trigger[]]} */
  const [found, backlogs, deliveries, triggers] = await Promise.all([
    get(`runs${search({ trigger, state, limit: MOST })}`),
    get("backlogs"),
    get("deliveries"),
    get("triggers"),
  ]);
  const none = triggers.length
    ? empty("runs", trigger || state ? "No such runs" : "No runs yet", "An event's trail says why it started none.", h("a.button.plain", { href: "/events" }, "See the events"))
    : empty("runs", "No runs yet", "A trigger starts one for each event that it takes in.", h("a.button.primary", { href: "/new-trigger" }, "Create a trigger"));
  return page(
    {
      title: "Runs",
      lead: "Each time that a trigger woke its agent.",
      actions: [
        filter(visit, "trigger", "Trigger", [["", "All triggers"], ...triggers.map(({ name }) => name)]),
        filter(visit, "state", "State", [["", "Any state"], ...STATES]),
      ],
    },
    backlogs.length > 0 && undelivered(backlogs, deliveries),
    panel({}, found.length ? runTable(found) : none),
    found.length === MOST && h("p.muted", {}, `These are the latest ${MOST}. `, code("rouse run list --json"), " has them all."),
  );
}

/**
 * @param {RunSummary[]} found
 * @param {boolean} [isOneTrigger] Each run then goes by its time, since all have the same name.
 */
export function runTable(found, isOneTrigger) {
  return table(found, (run) => run.id, {
    Run: (run) => [
      link(at`/runs/${run.id}`, isOneTrigger ? when(run.startedAt) : run.trigger),
      second(h("span.clip", {}, run.reason ?? (run.eventCount > 1 ? count(run.eventCount, "event") : run.eventId))),
    ],
    State: (run) => [badge(run.state), run.retryAt && second(["Next attempt ", when(run.retryAt)])],
    Took: (run) => took(run.startedAt, run.finishedAt),
    Cost: (run) => typeof run.cost === "number" && dollars(run.cost),
    ...(!isOneTrigger && { Started: (/** @type {RunSummary} */ run) => when(run.startedAt) }),
  });
}

/** @param {{ id?: string, destination: string }} delivery */
function deliveryActions({ id = "", destination }) {
  const again = () => post(at`deliveries/${id}/retry`).then(() => "Sending it again.");
  const drop = () => remove(at`deliveries/${id}`).then(() => "Dropped.");
  return h("div.row", {}, button("Send again", again), button("Drop", drop, { kind: "quiet", ask: `Give up this delivery to ${destination}?` }));
}

/**
 * @param {Backlog[]} backlogs
 * @param {Delivery[]} deliveries The oldest few of each destination.
 */
function undelivered(backlogs, deliveries) {
  const section = (/** @type {Backlog} */ { destination, waiting, refused, error, retryAt }) => {
    const oldest = deliveries.filter((it) => it.destination === destination);
    const counts = [waiting > 0 && badge("waiting", `${number(waiting)} waiting`), refused > 0 && badge("refused", `${number(refused)} refused`)];
    const list = table(oldest, (it) => it.id, {
      From: (it) => [it.runId ? link(at`/runs/${it.runId}`, it.trigger) : "A notice", it.error !== error && second(it.error)],
      State: (it) => badge(it.state),
      Since: (it) => when(it.createdAt),
      Actions: deliveryActions,
    });
    const sendAll = () => post(at`backlogs/${destination}/retry`).then((sent) => `Sending ${count(sent, "message")} to ${destination} now.`);
    const isCut = oldest.length < waiting + refused;
    const rest = `These are the oldest ${oldest.length} of ${number(waiting + refused)}. \`rouse delivery list\` has them all.`;
    return h(
      "div.body.backlog",
      { "data-key": destination },
      h("div.row", {}, h("h3", {}, destination), counts, button("Send all now", sendAll)),
      error && h("p.error", {}, prose(capital(error))),
      retryAt && h("p.muted", {}, "Next attempt ", when(retryAt)),
      // A long list would push the other destinations out of sight.
      isCut ? folded("Show the oldest", list, h("p.muted", {}, prose(rest))) : list,
    );
  };
  const total = backlogs.reduce((sum, it) => sum + it.waiting + it.refused, 0);
  return panel({ title: ["Not delivered yet", h("span.count", {}, number(total))], key: "undelivered" }, backlogs.map(section));
}

/** @type {Record<string, string>} */
const DELIVERY_TITLES = {
  waiting: "Waiting for ",
  refused: "Refused by ",
  delivered: "Delivered to ",
  skipped: "Skipped ",
  dropped: "Dropped by you, for ",
  expired: "Expired, for ",
  unknown: "Outcome not known, for ",
};

/**
 * @param {Run} run
 * @param {RunDelivery} delivery
 */
function deliveryStep(run, delivery) {
  const { id, destination, state, reason, settledAt, retryAt, earlier } = delivery;
  const isFailure = earlier || run.state === "failed";
  const title = state === "delivered" && isFailure ? "Failure reported to " : DELIVERY_TITLES[state];
  const isOpen = state === "waiting" || state === "refused";
  return step(
    { kind: tone(state), title: [title, code(destination), earlier && h("span.tag", {}, "before the retry")], time: settledAt ? when(settledAt) : retryAt && ["Next attempt ", when(retryAt)], key: id ?? destination },
    reason && h(isOpen ? "p.error" : "p.muted", {}, prose(capital(reason))),
    reason && isOpen && deliveryActions(delivery),
  );
}

/**
 * A link to the trigger, unless it has been removed.
 *
 * @param {string} name
 * @param {Trigger[]} all
 */
export function triggerLink(name, all) {
  return all.some((it) => it.name === name) ? link(at`/triggers/${name}`, name) : [name, h("span.tag", {}, "removed")];
}

/** @param {Run} run */
export function runActions({ id, state, canRetry }) {
  const retry = () => post(at`runs/${id}/retry`).then(() => "It starts again as soon as its trigger allows.");
  const cancel = () => post(at`runs/${id}/cancel`).then(() => "Cancelled.");
  return [
    canRetry && button(state === "waiting" ? "Start now" : "Retry", retry, { kind: "primary" }),
    ["waiting", "running", "held"].includes(state) && button("Cancel the run", cancel),
  ];
}

/**
 * The items of an `ol.steps`, in the order in which they happened.
 *
 * @param {Run} run
 */
export function runSteps(run) {
  const calls = run.toolCalls.map((call, index) => ({
    time: Date.parse(call.startedAt),
    item: step(
      { kind: tone(call.state), title: ["Called ", code(call.tool), call.writes && h("span.tag", {}, "writes")], time: call.state, key: `call ${index}` },
      call.error && h("p.error", {}, call.error),
      folded("Arguments", json(call.arguments)),
    ),
  }));
  const attempts = run.attempts.map((attempt, index) => ({
    time: attempt.finishedAt ? Date.parse(attempt.finishedAt) : Infinity,
    item: step(
      {
        kind: tone(attempt.outcome),
        title: `Attempt ${index + 1}: ${attempt.outcome}`,
        time: [took(attempt.startedAt, attempt.finishedAt), attempt.cost && dollars(attempt.cost)].filter(Boolean).join(" · "),
        key: `attempt ${index}`,
      },
      attempt.error && block(attempt.error),
      attempt.refusedHosts.length > 0 && [
        h("p", {}, prose(`The sandbox refused ${attempt.refusedHosts.join(", ")}. To allow that, add to the agent's hosts:`)),
        block(`sandbox.hosts = ${JSON.stringify(attempt.refusedHosts).replaceAll(",", ", ")}`),
      ],
      attempt.outcome === "answered" && index === run.attempts.length - 1 && run.output && block(run.output),
    ),
  }));
  return [
    step({ kind: "good", title: "Run started", time: when(run.startedAt), key: "run" }, run.prompt && folded("Prompt", block(run.prompt))),
    [...calls, ...attempts].sort((a, b) => a.time - b.time).map(({ item }) => item),
    run.attempts.length === 0 && run.output && step({ kind: "good", title: "Passed on, with no agent", key: "passed on" }, block(run.output)),
    run.retryAt && step({ kind: "busy", title: "Next attempt", time: when(run.retryAt), key: "next" }),
    run.deliveries.map((delivery) => deliveryStep(run, delivery)),
  ];
}

/** @type {Page} */
export async function run({ subject: id }) {
  /** @type {[Run, Trigger[]]} */
  const [it, triggers] = await Promise.all([get(at`runs/${id}`), get("triggers")]);
  const isErased = it.eventId === "erased";
  return page(
    { title: `Run of ${it.trigger}`, state: badge(it.state), lead: code(it.id), parent: ["/runs", "Runs"], actions: runActions(it) },
    notice(tone(it.state), it.reason),
    it.fromRecord && notice("plain", FROM_RECORD),
    h(
      "div.split",
      { "data-key": "run" },
      panel({ title: "What happened" }, body(h("ol.steps", {}, runSteps(it)))),
      panel(
        { title: count(it.eventCount, "event"), key: "events" },
        body(
          facts([
            ["Trigger", triggerLink(it.trigger, triggers)],
            ["Case", it.caseId && link(at`/cases/${it.caseId}`, it.caseId)],
            [it.eventCount > 1 ? "Latest" : "Trail", !isErased && link(eventAddress(it.eventId), it.eventId)],
            ["Started", dated(it.startedAt)],
            ["Cost", typeof it.cost === "number" ? dollars(it.cost) : muted("not reported")],
          ]),
          json(it.events.length === 1 ? it.events[0] : it.events),
        ),
      ),
    ),
  );
}
