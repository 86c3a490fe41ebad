// What runs cost, by day, by trigger and by case.

import { at, get, search } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { filter } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { dollars, subjectOf } from "../lib/format.js";
import { body, empty, facts, folded, link, page, panel, second, table } from "../lib/parts.js";

/** @param {string} day Such as `2030-01-31`. */
const dayName = (day) => new Date(day).toLocaleDateString(undefined, { weekday: "short", month: "short", day: "numeric", timeZone: "UTC" });

/**
 * Nothing if nothing was spent.
 *
 * @param {Costs} costs
 * @param {Child} [aside]
 */
export function costPanel({ timeZone, total, days }, aside) {
  const paid = days.filter((it) => it.cost > 0).reverse();
  return (
    total > 0 &&
    panel(
      { title: "Cost by day", aside },
      body(
        facts([
          ["Today", dollars(days[days.length - 1].cost)],
          [`${days.length} days`, dollars(total)],
        ]),
        h(
          "div.days.good",
          {},
          chart(days.map((it) => [dayName(it.day), it.cost]), dollars),
          h("div.row", {}, h("span", {}, dayName(days[0].day)), h("span", {}, timeZone ? `Today, in ${timeZone}` : "Today")),
        ),
        folded("Each day", facts(paid.map((it) => [dayName(it.day), dollars(it.cost)]))),
      ),
    )
  );
}

/** @type {Page} */
export async function costs(visit) {
  const trigger = visit.query.get("trigger");
  /** @type {[Costs, Costs]} */
  const [it, all] = await Promise.all([get(`costs${search({ trigger })}`), visit.once("costs")]);
  const names = all.triggers.map(({ name }) => name).sort();
  /** @type {Record<string, (row: { today: number, total: number }) => Child>} */
  const amounts = { Today: (row) => dollars(row.today), [`${it.days.length} days`]: (row) => dollars(row.total) };
  const triggers = table(it.triggers, (row) => row.name, { Trigger: (row) => link(at`/costs?trigger=${row.name}`, row.name), ...amounts });
  const cases = table(it.cases, (row) => row.id, {
    Case: (row) => [link(at`/cases/${row.id}`, h("span.clip", {}, subjectOf(row))), second(row.trigger)],
    ...amounts,
  });
  const none = empty("costs", `No costs in the last ${it.days.length} days`, "A run counts here if its agent reports a cost, or if Rouse can count its tokens.");
  return page(
    {
      title: "Costs",
      lead: "What the agents' runs cost, in US dollars.",
      actions: filter(visit, "trigger", "Trigger", [["", "All triggers"], ...names]),
    },
    costPanel(it, trigger && link(at`/runs?trigger=${trigger}`, "See the runs")) || panel({}, none),
    !trigger && it.triggers.length > 0 && panel({ title: "By trigger" }, triggers),
    it.cases.length > 0 && panel({ title: "Most expensive cases" }, cases),
  );
}
