// What arrived and did not become an event.

import { get } from "../lib/api.js";
import { capital, dated, dotted, number, prose, when, words } from "../lib/format.js";
import { badge, code, empty, page, panel, second, table } from "../lib/parts.js";

/** @type {Page} */
export async function refused() {
  /** @type {Fault[]} */
  const faults = await get("refusals");
  const key = (/** @type {Fault} */ it) => [it.outcome, it.route, it.source, it.cause, it.event, it.field].join();
  const list = table(faults, key, {
    Cause: (fault) => [capital(words(fault.cause)), second(prose(capital(fault.message)))],
    Outcome: (fault) => badge(fault.outcome),
    Source: (fault) => [fault.source ?? (fault.route && code(`/${fault.route}`)), second(fault.event && dotted(fault.event))],
    Times: (fault) => number(fault.count),
    Latest: (fault) => [when(fault.lastAt), fault.count > 1 && second(`since ${dated(fault.firstAt)}`)],
  });
  const none = empty(
    "refused",
    "Nothing was refused",
    "If an event is missing all the same, its request did not reach Rouse. `rouse doctor` checks the way in.",
  );
  return page(
    { title: "Refused", lead: "Requests of the last 7 days that did not become whole events, or whose events reached no customer. Their bodies are not kept." },
    panel({}, faults.length ? list : none),
  );
}
