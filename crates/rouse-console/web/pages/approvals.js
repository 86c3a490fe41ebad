// Agents' requests. Each is decided on its own page, so that a refresh cannot move another under the pointer.

import { at, get, post } from "../lib/api.js";
import { button } from "../lib/controls.js";
import { h, spelledOut } from "../lib/dom.js";
import { block, capital, when, words } from "../lib/format.js";
import { badge, body, empty, facts, folded, link, notice, page, panel, second, table, tone } from "../lib/parts.js";
import { callRequest } from "./call-request.js";
import { cardTitle } from "./card.js";
import { clientRequest, clientTitle } from "./client-request.js";
import { eventNames, term, termKeys } from "./triggers.js";

/** @param {Approval} request */
const wish = (request) => `${request.replaces ? "Change" : "Add"} the trigger ${request.trigger}`;

/** @param {Waiting["requests"][number]} request */
function summary(request) {
  switch (request.kind) {
    case "trigger":
      return { title: wish(request), detail: `On each ${eventNames(request.terms)}`, by: request.askedBy };
    case "call":
      return { title: `Call ${request.tool}`, detail: h("span.clip", {}, JSON.stringify(request.arguments).slice(0, 200)), by: `A run of ${request.trigger}` };
    case "sign_in":
      return { title: clientTitle(request), detail: request.id, by: request.host };
  }
}

/** @type {Page} */
export async function approvals() {
  /** @type {[Waiting, (Waiting["requests"][number] & { decidedBy?: string })[]]} */
  const [{ requests, cards }, decided] = await Promise.all([get("approvals"), get("decided")]);
  const rows = [
    ...cards.map((card) => ({
      href: at`/cards/${card.op_id}`,
      title: cardTitle(card),
      detail: card.targets.map((target) => target.description).join(" "),
      by: card.requester.label ?? "You",
      lapses: card.deadline_at * 1000,
    })),
    ...requests.map((request) => ({ href: at`/approvals/${request.id}`, lapses: request.lapsesAt, ...summary(request) })),
  ];
  const list = table(rows, (row) => row.href, {
    Request: (row) => [link(row.href, row.title), second(row.detail)],
    "Asked by": (row) => row.by,
    Lapses: (row) => when(row.lapses),
  });
  const none = empty("approvals", "Nothing waits for you", "Add `rouse mcp` to your agent's MCP servers. When it asks for a trigger or a connection, you decide here.");
  const past = table(decided, (it) => it.id, {
    Request: (it) => [link(at`/approvals/${it.id}`, summary(it).title), second(summary(it).detail)],
    Outcome: (it) => [badge(it.state), second(it.decidedBy)],
    "Asked by": (it) => summary(it).by,
    Asked: (it) => when(it.askedAt),
  });
  return page(
    { title: "Approvals", lead: "Agents ask. Only you approve." },
    panel({}, rows.length ? list : none),
    decided.length > 0 && folded("Decided requests", panel({}, past)),
  );
}

/**
 * Escapes invisible characters, even blanks and joiners, because a model reads them and a person cannot see them.
 *
 * @template T
 * @param {T} value
 * @returns {T}
 */
export function revealed(value) {
  const blanks = /[\p{Default_Ignorable_Code_Point}\u2800]/gu;
  if (typeof value === "string") return /** @type {T} */ (value.replace(blanks, spelledOut));
  if (Array.isArray(value)) return /** @type {T} */ (value.map(revealed));
  if (!value || Object.getPrototypeOf(value) !== Object.prototype) return value;
  return /** @type {T} */ (Object.fromEntries(Object.entries(value).map(revealed)));
}

/** @type {Page} */
export async function approval({ subject: id }) {
  /** @type {Approval | CallRequest | ClientRequest} */
  const request = revealed(await get(at`approvals/${id}`));
  if (request.kind === "sign_in") return clientRequest(request);
  if (request.kind === "call") return callRequest(request);
  const { notes, notStarted } = request;
  // The default of `from` depends on the agent, so a note on the request explains it.
  const shown = (/** @type {Terms} */ given) => /** @type {Terms} */ ({ ...given, from: given.from ?? "default" });
  const [terms, replaces] = [shown(request.terms), request.replaces && shown(request.replaces)];
  const state = notStarted ? "starting" : request.state;
  const row = (/** @type {string} */ key) => {
    const changed = replaces && JSON.stringify(replaces[key]) !== JSON.stringify(terms[key]);
    const value = [term(terms[key]), second(notes[key]), changed && h("div.before", {}, "Until now: ", term(replaces[key]))];
    return /** @type {[string, Child]} */ ([capital(words(key)), value]);
  };
  const decide = (/** @type {boolean} */ approve) => () => post(at`approvals/${id}`, { approve }).then(() => {});
  /** @type {Record<string, string>} */
  const outcomes = {
    approved: "Approved. The trigger gets every event from now on.",
    starting: `Your yes is stored, but the trigger gets no events yet: ${notStarted}`,
    denied: "Denied. Nothing has changed.",
    lapsed: "It lapsed without an answer. The agent can ask again.",
    withdrawn: `It was withdrawn: ${request.reason}`,
    failed: `Nothing has changed: ${request.reason}`,
  };
  return page(
    {
      title: wish(request),
      state: badge(state),
      lead: ["Asked by ", h("strong", {}, request.askedBy), " ", when(request.askedAt), ". A trigger acts on each event with nobody watching."],
      parent: ["/approvals", "Approvals"],
    },
    h(
      "div.measure.stack",
      {},
      panel(
        {},
        body(
          replaces && replaces.instructions !== terms.instructions && [h("h2", {}, "Instructions until now"), block(replaces.instructions, "whole")],
          h("h2", {}, "Instructions"),
          block(terms.instructions, "whole"),
          facts(termKeys({ ...replaces, ...terms }).filter((key) => key !== "instructions").map(row)),
          request.pastWeek && h("p.muted", {}, `In the past week, ${request.pastWeek}.`),
          // The outcome replaces the buttons, because the top of a long request has scrolled out of view.
          h("div.stack", { role: "status", "data-key": "outcome" }, notice(tone(state), outcomes[state])),
          h(
            "div.row",
            {},
            state === "pending" && [
              button("Approve", decide(true), { kind: "primary" }),
              button("Deny", decide(false)),
              h("span.muted", {}, "Lapses ", when(request.lapsesAt)),
            ],
            request.state === "approved" && h("a.button.plain", { href: at`/triggers/${request.trigger}` }, "Open the trigger"),
          ),
        ),
      ),
    ),
  );
}
