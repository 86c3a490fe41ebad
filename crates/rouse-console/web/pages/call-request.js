// A run's request to call a tool.

import { at, post } from "../lib/api.js";
import { button, field, form, input } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { jsonText, when } from "../lib/format.js";
import { badge, body, code, facts, link, notice, page, panel, tone } from "../lib/parts.js";

/**
 * What became of a call, in a sentence. A pending one has none.
 *
 * @param {CallRequest} request
 */
export function callOutcome({ state, outcome, reason }) {
  /** @type {Record<string, string>} */
  const sentences = {
    approved: "Approved. Rouse makes the call as soon as its trigger runs.",
    succeeded: "Approved, and made.",
    failed: "Approved and made, but the tool answered with an error.",
    unknown: "Approved and made, but no answer came. It may have taken effect, and is not made again.",
    denied: "Denied. The call was not made.",
    lapsed: "It lapsed. The call was not made.",
    withdrawn: "It was withdrawn. The call was not made.",
  };
  const sentence = sentences[outcome ?? state];
  return reason ? `${sentence} The reason: ${reason}` : sentence;
}

/** @param {CallRequest} request */
export function callRequest(request) {
  const path = at`approvals/${request.id}`;
  const approve = () => post(path, { approve: true }).then(() => {});
  const deny = (/** @type {import("../lib/controls.js").Typed} */ typed) => post(path, { approve: false, reason: typed.text("reason") }).then(() => {});
  // All of the arguments are in view, since the owner approves all of them.
  const given = jsonText(JSON.stringify(request.arguments, null, 2));
  given.classList.add("whole");
  return page(
    {
      title: `Call ${request.tool}`,
      state: badge(request.state),
      lead: ["Asked by a run of ", h("strong", {}, request.trigger), " ", when(request.askedAt), ". If you approve, Rouse makes exactly this call, once."],
      parent: ["/approvals", "Approvals"],
    },
    h(
      "div.measure.stack",
      {},
      panel(
        {},
        body(
          h("h2", {}, "Arguments"),
          given,
          facts([
            ["Tool", code(request.tool)],
            ["Case", link(at`/cases/${request.caseId}`, request.caseId)],
            ["Run", link(at`/runs/${request.runId}`, request.runId)],
          ]),
          h("div.stack", { role: "status", "data-key": "outcome" }, notice(tone(request.outcome ?? request.state), callOutcome(request))),
          request.state === "pending" && [
            h("div.row", {}, button("Approve", approve, { kind: "primary" }), h("span.muted", {}, "Lapses ", when(request.lapsesAt))),
            form({ submit: "Deny", work: deny, kind: "plain" }, field("Reason for a denial", input("reason", { maxlength: 2000 }), "If you give one, the agent reads it.")),
          ],
        ),
      ),
    ),
  );
}
