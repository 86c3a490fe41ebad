// The MCP servers that Rouse calls, and the catalog of more.

import { at, get, post, remove } from "../lib/api.js";
import { button, field, form, input, searched } from "../lib/controls.js";
import { h } from "../lib/dom.js";
import { capital, prose } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { go } from "../lib/navigation.js";
import { badge, body, codes, empty, folded, link, notice, page, panel, second, table } from "../lib/parts.js";
import { cardTitle } from "./card.js";

/**
 * Opens a card, where the owner sees what would happen before anything is saved.
 *
 * @param {unknown} wish
 */
async function begin(wish) {
  /** @type {Card} */
  const card = await post("cards", wish);
  go(at`/cards/${card.op_id}`);
}

/** @type {Page} */
export async function connections(visit) {
  /** @type {[Connection[], Card[], Catalog]} */
  const [all, cards, catalog] = await Promise.all([get("connections"), get("cards"), visit.once("catalog")]);
  const list = table(all, (it) => `${it.name} ${it.origin}`, {
    Server: (it) => [it.name, second(h("span.clip.mono", {}, it.url ?? it.command?.join(" ")))],
    State: (it) => [badge(it.state === "enabled" && it.detail ? "failed" : it.state), second(it.detail && prose(it.detail))],
    From: (it) => capital(it.origin),
    Agents: (it) => codes(it.grantedTo, "none"),
    Triggers: (it) => codes(it.neededBy, "none"),
    Actions: actions,
  });
  const none = empty("connections", "No servers yet", "Install one from the catalog below, or bring over those of another client with `rouse connect import`.");
  return page(
    { title: "Connections", lead: "The MCP servers whose tools and events your agents can use." },
    cards.length > 0 &&
      panel({ title: "Open requests" }, h("ul.attention", {}, cards.map((card) => h("li", {}, link(at`/cards/${card.op_id}`, h("span", {}, cardTitle(card)), icon("next")))))),
    panel({}, all.length ? list : none),
    catalogPanel(visit, catalog, all),
  );
}

/** @param {Connection} it */
function actions({ name, origin, state, neededBy }) {
  const start = (/** @type {string} */ action) => () => begin({ action, names: [name] });
  const disable = () => post(at`connections/${name}/disable`).then(() => `Disabled ${name}.`);
  const end = () => remove(at`connections/${name}`).then((fate) => `Removed ${name}. ${fate}`);
  const stored = origin !== "configuration";
  const users = neededBy.length > 0 ? ` These triggers need it: ${neededBy.join(", ")}.` : "";
  return h(
    "div.row",
    {},
    state === "needs_values" && button("Give values", start("install"), { kind: "primary" }),
    state === "needs_sign_in" && button("Sign in", start("authorize"), { kind: "primary" }),
    state === "sign_in_again" && button("Sign in again", start("authorize"), { kind: "primary" }),
    state === "broken" && button("Reinstall", start("install"), { kind: "primary" }),
    state === "enabled" && button("Check", start("enable"), { kind: "quiet" }),
    stored && (state === "disabled" ? button("Enable", start("enable")) : button("Disable", disable, { ask: users && `Disable ${name}?${users}` })),
    stored && button("Remove", end, { kind: "quiet", ask: `Remove ${name}, with its secrets and its sign-in?${users}` }),
  );
}

/**
 * @param {Visit} visit
 * @param {Catalog} catalog
 * @param {Connection[]} installed
 */
function catalogPanel(visit, { entries, faults }, installed) {
  const [box, shown, rest] = searched(visit, "Search the catalog", entries, (it) => [it.name, it.description]);
  const entry = (/** @type {Catalog["entries"][number]} */ { name, description, needs }) => {
    const verb = installed.some((it) => it.name === name) ? "Reinstall" : "Install";
    const install = button(verb, () => begin({ action: "install", names: [name] }));
    install.ariaLabel = `${verb} ${name}`;
    return h("li", { "data-key": name }, h("h3", {}, name), h("p.muted", {}, description), h("div.row", {}, h("span.tag", {}, needs), install));
  };
  const work = (/** @type {import("../lib/controls.js").Typed} */ typed) => begin({ name: typed.text("name"), url: typed.text("url"), header: typed.text("header") || null });
  return panel(
    { title: "Catalog", aside: box },
    body(
      faults.map((fault) => notice("warn", fault)),
      folded(
        "Install a server by its address",
        form(
          { submit: "Review", work },
          h("div.fields", {}, field("Name", input("name", { required: true })), field("Address", input("url", { type: "url", required: true, placeholder: "https://example.com/mcp" }))),
          field("Header for its key", input("header", { placeholder: "Authorization" }), "Only if the server wants a key, which the next page asks for. `Authorization` sends it after `Bearer`."),
          h("p.muted", {}, prose("For a command, or several headers, use `rouse connect install`.")),
        ),
      ),
      shown.length ? h("ul.catalog", {}, shown.map(entry)) : h("p.muted", {}, "Nothing in the catalog matches."),
      rest,
    ),
  );
}
