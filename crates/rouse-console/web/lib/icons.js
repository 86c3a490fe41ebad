// Line icons on a 20 × 20 grid.

import { h } from "./dom.js";

const PATHS = {
  overview: "M3 3h6v8H3zM12 3h5v4h-5zM12 10h5v7h-5zM3 14h6v3H3z",
  events: "M2 10h3.5L8 4l4 12 2.5-6H18",
  refused: "M10 3a7 7 0 1 0 0 14 7 7 0 0 0 0-14zM5 5l10 10",
  types: "M7 3C4 3 6.5 10 3 10c3.5 0 1 7 4 7M13 3c3 0 .5 7 4 7-3.5 0-1 7-4 7",
  subscriptions: "M4 10a6 6 0 0 1 6 6M4 4a12 12 0 0 1 12 12M4 15.5v.5h.5z",
  triggers: "M11 2 4 11.5h5.5L9 18l7-9.5h-5.5z",
  cases: "M3 4h14v9.5H9.5L6 17v-3.5H3z",
  runs: "M6 3.5v13L16 10z",
  costs: "M4.5 16.5v-5M10 16.5v-13M15.5 16.5V8",
  approvals: "M10 2.5 4 5v5c0 3.5 2.5 6 6 7.5 3.5-1.5 6-4 6-7.5V5zM7.5 10l2 2 3-4",
  connections: "M7.5 2.5V6M12.5 2.5V6M5 6h10v3a5 5 0 0 1-10 0zM10 14v3.5",
  tokens: "M6.5 10a3.5 3.5 0 1 0 0 7 3.5 3.5 0 0 0 0-7zM9 11l7.5-7.5M14 6l2.5 2.5",
  menu: "M3 5h14M3 10h14M3 15h14",
  next: "M8 5l5 5-5 5",
  good: "M5 10.5l3.5 3.5L15 6.5",
  bad: "M6 6l8 8M14 6l-8 8",
  warn: "M10 5v6M10 14.5v.5",
  busy: "M10 5v5l3.5 2",
  plain: "M6 10h8",
};

/** @typedef {keyof typeof PATHS} Icon */

/** @param {Icon} name */
export function icon(name) {
  return h("svg.icon", { viewBox: "0 0 20 20", "aria-hidden": "true" }, h("path", { d: PATHS[name] }));
}
