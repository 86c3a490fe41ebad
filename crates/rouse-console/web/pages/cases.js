// Cases, each as a conversation in which the owner can reply.

import { at, get, post, search } from "../lib/api.js";
import { button, field, filter, form } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { block, capital, count, dated, dollars, json, prose, subjectOf, when } from "../lib/format.js";
import { badge, body, code, empty, facts, folded, link, muted, notice, page, panel, second, table, tone } from "../lib/parts.js";
import { callOutcome } from "./call-request.js";
import { costPanel } from "./costs.js";
import { FROM_RECORD, triggerLink } from "./runs.js";

const MOST = 100;
const STATES = ["asking", "running", "held", "waiting", "closed"];

/** A case that waits is at rest, unlike a run that waits. */
const stateOf = (/** @type {Case} */ { state }) => (state === "waiting" ? badge("idle", "Waiting") : badge(state));

/** @type {Page} */
export async function cases(visit) {
  const [trigger, state] = [visit.query.get("trigger"), visit.query.get("state")];
  /** @type {[Case[], Trigger[]]} */
  const [found, triggers] = await Promise.all([get(`cases${search({ trigger, state, limit: MOST })}`), get("triggers")]);
  const list = table(found, (it) => it.id, {
    Case: (it) => [link(at`/cases/${it.id}`, h("span.clip", {}, subjectOf(it))), second(it.trigger)],
    State: stateOf,
    Runs: (it) => it.runCount,
    Cost: (it) => typeof it.cost === "number" && dollars(it.cost),
    Active: (it) => when(it.activeAt),
  });
  const next = "Give a trigger a `case`, such as `data.ticket`. Events with the same value then share one conversation.";
  return page(
    {
      title: "Cases",
      lead: "Runs about one subject, which the agent remembers.",
      actions: [
        filter(visit, "trigger", "Trigger", [["", "All triggers"], ...triggers.map(({ name }) => name)]),
        filter(visit, "state", "State", [["", "Any state"], ...STATES]),
      ],
    },
    panel({}, found.length ? list : empty("cases", trigger || state ? "No such cases" : "No cases yet", next)),
    found.length === MOST && h("p.muted", {}, `These are the ${MOST} that were last active. `, code("rouse case list --json"), " has them all."),
  );
}

/**
 * @param {{ side: "owner" | "agent" | "event", who: Child, aside: Child, key: string }} head
 * @param {Child[]} children
 */
function message({ side, who, aside, key }, ...children) {
  return h(`li.${side}`, { "data-key": key }, h("div.step-head", {}, h("span", {}, who), muted(aside)), children);
}

/**
 * @param {CaseInput} input
 * @param {Child} [aside]
 */
function inputMessage({ eventId, name, timestamp, from, data }, aside = !Number.isNaN(Date.parse(timestamp)) && when(timestamp)) {
  const head = { aside, key: `input ${eventId}` };
  if (from === "owner") return message({ ...head, side: "owner", who: "You" }, block(data.text, "whole"));
  if (from === "rouse") {
    const told = h("p", {}, "Told the agent that its call of ", code(data.tool), ` ${data.verdict === "lapsed" ? "lapsed" : `was ${data.verdict}`}.`);
    return message({ ...head, side: "event", who: "Rouse" }, told, data.result && folded("Result", block(data.result)));
  }
  return message({ ...head, side: "event", who: ["Event ", code(name)] }, folded("Data", json(data)));
}

/** @param {CallRequest} request */
function requestLine(request) {
  const href = at`/approvals/${request.id}`;
  return h(
    "div.row",
    { "data-key": request.id },
    h("span", {}, "Asked to call ", link(href, request.tool), "."),
    request.state === "pending" ? h("a.button.primary", { href }, "Decide") : muted(callOutcome(request)),
  );
}

/** @param {CaseRun} run */
function runMessages(run) {
  const aside = [typeof run.cost === "number" && `${dollars(run.cost)} · `, when(run.finishedAt ?? run.startedAt)];
  const who = [link(at`/runs/${run.id}`, "The agent"), run.state !== "succeeded" && [" ", badge(run.state)]];
  return [
    run.inputs.map((input) => inputMessage(input)),
    message(
      { side: "agent", who, aside, key: run.id },
      run.fromRecord && h("p.muted", {}, FROM_RECORD),
      run.requests.map(requestLine),
      run.output && block(run.output, "whole"),
      run.reason && h(tone(run.state) === "bad" ? "p.error" : "p.muted", {}, prose(capital(run.reason))),
    ),
  ];
}

/** @type {Page} */
export async function conversation({ subject: id }) {
  /** @type {[CaseDetail, Costs, Trigger[]]} */
  const [it, costs, triggers] = await Promise.all([get(at`cases/${id}`), get(at`costs?case=${id}`), get("triggers")]);
  const isOpen = it.state !== "closed";
  const close = () => post(at`cases/${id}/close`).then(() => "Closed.");
  const reply = async (/** @type {import("../lib/controls.js").Typed} */ typed) => {
    await post(at`cases/${id}/reply`, { text: typed.text("text") });
    document.querySelector("textarea")?.form?.reset();
  };
  const [first, ...latest] = it.runs.map(runMessages);
  const hidden = it.runCount - it.runs.length;
  const messages = [
    first,
    hidden > 0 && h("li.gap.muted", {}, `Not shown: ${count(hidden, "run")}.`),
    latest,
    it.waiting.map((input) => inputMessage(input, "waits for a run")),
  ];
  const ask = "Close this case? Whatever runs or waits in it is cancelled, and its folder is removed.";
  return page(
    { title: subjectOf(it), state: stateOf(it), lead: code(it.id), parent: ["/cases", "Cases"], actions: isOpen && button("Close the case", close, { ask }) },
    h(
      "div.measure.stack",
      {},
      panel(
        { key: "facts" },
        body(
          facts([
            ["Trigger", triggerLink(it.trigger, triggers)],
            ["Opened", dated(it.openedAt)],
            ["Cost", typeof it.cost === "number" ? dollars(it.cost) : muted("not reported")],
          ]),
        ),
      ),
      panel(
        { title: "Conversation" },
        body(
          h("ol.conversation", {}, messages),
          isOpen
            ? form({ submit: "Send", work: reply }, field("Reply", h("textarea", { name: "text", rows: 3, required: true }), "The agent gets this as your words, in its next run."))
            : notice("plain", `This case is closed, since ${it.reason}.`),
        ),
      ),
      costPanel(costs),
    ),
  );
}
