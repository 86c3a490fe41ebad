// The frame around every page: the menu, and whether Rouse is reachable.

import { remove, SESSION } from "./lib/api.js";
import { button } from "./lib/controls.js";
import { h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import { redraw } from "./lib/navigation.js";
import { notice } from "./lib/parts.js";

/** @type {Record<string, [string, string, import("./lib/icons.js").Icon][]>} */
const MENU = {
  "": [
    ["/", "Overview", "overview"],
    ["/approvals", "Approvals", "approvals"],
  ],
  Gateway: [
    ["/events", "Events", "events"],
    ["/refused", "Refused", "refused"],
    ["/event-types", "Event types", "types"],
    ["/subscriptions", "Subscriptions", "subscriptions"],
  ],
  Agents: [
    ["/triggers", "Triggers", "triggers"],
    ["/cases", "Cases", "cases"],
    ["/runs", "Runs", "runs"],
    ["/costs", "Costs", "costs"],
  ],
  Access: [
    ["/connections", "Connections", "connections"],
    ["/tokens", "Tokens", "tokens"],
  ],
};

export const brand = () => h("a.brand", { href: "/" }, h("img", { src: "/assets/icon.svg", alt: "" }), "Rouse");

/**
 * @typedef {object} Frame
 * @property {string} section The address of the menu's current entry.
 * @property {number} waiting How many requests wait for the owner.
 * @property {string} [outage] Why the page may be out of date.
 * @property {boolean} menuOpen Whether the menu is expanded in a narrow window.
 * @property {boolean} paused
 *
 * @param {Frame} frame
 * @param {Element} content
 */
export function shell(frame, content) {
  const entry = (/** @type {(typeof MENU)[string][number]} */ [href, label, picture]) =>
    h(
      "a",
      { href, "aria-current": href === frame.section && "page" },
      icon(picture),
      label,
      href === "/approvals" && frame.waiting > 0 && h("span.count", {}, frame.waiting),
    );
  const toggle = (/** @type {"menuOpen" | "paused"} */ key) => () => {
    frame[key] = !frame[key];
    redraw();
  };
  const [liveTone, live] = frame.outage ? ["bad", "Offline"] : frame.paused ? ["plain", "Paused"] : ["good", "Live"];
  const signOut = () => remove("session").then(() => localStorage.removeItem(SESSION));
  return [
    h("button.skip.primary", { onclick: () => document.querySelector("h1")?.focus() }, "Skip to the page"),
    h(
      frame.menuOpen ? "aside.open" : "aside",
      {},
      brand(),
      h(
        "button.menu.quiet",
        { onclick: toggle("menuOpen"), "aria-expanded": String(frame.menuOpen) },
        frame.waiting > 0 && h("span.count", {}, frame.waiting),
        icon("menu"),
        "Menu",
      ),
      h(
        "nav",
        { "aria-label": "Pages" },
        Object.entries(MENU).map(([group, entries]) => [group && h("p", {}, group), entries.map(entry)]),
      ),
      h(
        "footer",
        {},
        h(`button.quiet.live.${liveTone}`, { onclick: toggle("paused"), title: "Pause or resume updates" }, live),
        button("Sign out", signOut, { kind: "quiet" }),
      ),
    ),
    h("main", {}, h("div.outage", { role: "alert" }, notice("bad", frame.outage)), content),
  ];
}
