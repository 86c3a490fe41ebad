// An OAuth client's request to sign in. The owner may give less than it asks for.

import { at, post } from "../lib/api.js";
import { button, field, form, input } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { capital, when } from "../lib/format.js";
import { badge, body, code, facts, notice, page, panel, second, tone } from "../lib/parts.js";

/** @param {ClientRequest} request */
export const clientTitle = (request) => `Let a client at ${request.host} sign in`;

/** @type {Record<string, string>} */
const OUTCOMES = {
  approved: "Approved. The client has access until you revoke it under Tokens.",
  denied: "Denied. The client gets nothing.",
  lapsed: "It lapsed without an answer. The client can ask again.",
  withdrawn: "It was cancelled in the browser.",
};

const RIGHTS = /** @type {const} */ ([
  ["subscribe", "May subscribe to", "Patterns of event types, with commas between. `*` is every type."],
  ["publish", "May publish", "Patterns of event types."],
  ["tools", "May call", "Patterns of tools. If you change them, the client gets no resources or prompts."],
]);

/** @param {ClientRequest} request */
function decision({ id, rights, lapsesAt }) {
  const asked = RIGHTS.filter(([key]) => rights[key]?.length);
  const work = async (/** @type {import("../lib/controls.js").Typed} */ typed) => {
    const given = Object.fromEntries(asked.map(([key]) => [key, typed.list(key)]));
    await post(at`approvals/${id}`, { approve: true, narrowed: { ...given, arguments: typed.text("pins") || null } });
  };
  const deny = button("Deny", () => post(at`approvals/${id}`, { approve: false }).then(() => {}));
  return form(
    { submit: "Approve", work, beside: [deny, h("span.muted", {}, "Lapses ", when(lapsesAt))] },
    notice("warn", "Anyone can ask, from any client. Approve only if you know who sees this request's id in their browser."),
    asked.map(([key, label, hint]) => field(label, input(key, { value: rights[key]?.join(", ") }), hint)),
    field("Pinned to", input("pins", { placeholder: '{"shop": "acme"}' }), "Optional. It gets no events with other values. A pin does not limit tools."),
  );
}

/** @param {ClientRequest} request */
export function clientRequest(request) {
  const { state } = request;
  return page(
    {
      title: clientTitle(request),
      state: badge(state),
      lead: ["Asked ", when(request.askedAt), ". The access lasts until you revoke it."],
      parent: ["/approvals", "Approvals"],
    },
    h(
      "div.measure.stack",
      {},
      panel(
        {},
        body(
          facts([
            ["Request", code(request.id)],
            ["Client", [request.host, second(request.name && `It calls itself “${request.name}”, which nobody has checked.`)]],
            ["Access goes to", request.destination],
            [state === "approved" ? "It may" : "It asks to", h("ul", {}, request.allows.map((right) => h("li", {}, capital(right))))],
          ]),
          h("div.stack", { role: "status", "data-key": "outcome" }, notice(tone(state), OUTCOMES[state])),
          state === "pending" && decision(request),
        ),
      ),
    ),
  );
}
