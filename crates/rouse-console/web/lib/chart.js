// Small bar charts, alone or in a tile below one number.

import { h } from "./dom.js";

const HEIGHT = 40;
const STEP = 10;

/**
 * @param {[string, number][]} bars The label and the value of each.
 * @param {(value: number) => string} spell
 */
export function chart(bars, spell) {
  const peak = Math.max(0, ...bars.map(([, value]) => value));
  const bar = (/** @type {[string, number]} */ [label, value], /** @type {number} */ index) => {
    const height = value > 0 ? Math.max(3, (value / peak) * HEIGHT) : 1;
    return h(
      "g",
      {},
      h("title", {}, `${label}: ${spell(value)}`),
      h("rect.reach", { x: index * STEP, width: STEP, height: HEIGHT }),
      h(value > 0 ? "rect.bar" : "rect.none", { x: index * STEP + 1, y: HEIGHT - height, width: STEP - 2, height }),
    );
  };
  const picture = {
    viewBox: `0 0 ${bars.length * STEP} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `at most ${spell(peak)} in one bar`,
  };
  return h("svg.chart", picture, bars.map(bar));
}

/**
 * @param {{ label: string, kind: string, href: string, figure: string, note: string }} head
 * @param {Element} picture
 */
export function tile({ label, kind, href, figure, note }, picture) {
  return h(`a.tile.${kind}`, { href }, h("span.label", {}, label), h("strong", {}, figure), h("span.note", {}, note), picture);
}
