// Buttons and forms, and what happens while they work.

import { h, patch } from "./dom.js";
import { capital, number, prose } from "./format.js";
import { redraw, refine } from "./navigation.js";

const TOAST_MS = 5000;

/** A list of up to this many items needs no search box. */
const FEW = 10;

/** A list is drawn again at each refresh, which thousands of rows would make slow. */
const MOST_ROWS = 200;

/**
 * @param {string} text
 * @param {Tone} [kind] A "bad" toast stays until the user closes it.
 */
export function toast(text, kind = "good") {
  const close = h("button.quiet", { onclick: () => shown.remove() }, "Close");
  const shown = h(`div.toast.${kind}`, {}, h("p", {}, prose(capital(text))), kind === "bad" && close);
  document.getElementById("toasts")?.replaceChildren(shown);
  if (kind !== "bad") setTimeout(() => shown.remove(), TOAST_MS);
}

/**
 * Runs `work` unless `control` is already busy. The control is not disabled, because it would lose the focus.
 *
 * @param {Element} control
 * @param {() => Promise<string | void>} work May return a sentence that tells the user what it did.
 * @param {(text: string) => void} onFault
 */
async function perform(control, work, onFault) {
  if (control.ariaBusy) return;
  control.ariaBusy = "true";
  try {
    const outcome = await work();
    if (typeof outcome === "string") toast(outcome);
  } catch (error) {
    onFault(error instanceof Error ? error.message : String(error));
  }
  control.ariaBusy = null;
  redraw();
}

/**
 * @param {string} label
 * @param {() => Promise<string | void>} work
 * @param {{ kind?: string, ask?: string, key?: string }} [options] `ask` is a question to confirm first. Two
 *   buttons that replace each other share a `key`, so that the focus stays.
 */
export function button(label, work, { kind = "plain", ask, key = label } = {}) {
  const onclick = async (/** @type {Event} */ event) => {
    const control = /** @type {Element} */ (event.currentTarget);
    if (ask && !(await confirmed(label, ask))) return;
    await perform(control, work, (text) => toast(text, "bad"));
  };
  return h(`button.${kind}`, { type: "button", onclick, "data-key": key }, label);
}

/**
 * @param {string} verb
 * @param {string} question
 * @returns {Promise<boolean>}
 */
function confirmed(verb, question) {
  const dialog = /** @type {HTMLDialogElement} */ (
    h(
      "dialog",
      { "aria-label": verb },
      h("p", {}, question),
      h(
        "div.row",
        {},
        h("button.plain", { onclick: () => dialog.close(), autofocus: true }, "Keep it"),
        h("button.danger", { onclick: () => dialog.close("yes") }, verb),
      ),
    )
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/**
 * @typedef {{ text(name: string): string, all(name: string): string[], list(name: string): string[], isFolded(name: string): boolean }} Typed
 *
 * @param {{ submit: string, work: (typed: Typed) => Promise<string | void>, beside?: Child, kind?: string }} options
 * @param {Child[]} fields
 */
export function form({ submit, work, beside, kind = "primary" }, ...fields) {
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    const element = /** @type {HTMLFormElement} */ (event.currentTarget);
    const data = new FormData(element);
    const text = (/** @type {string} */ name) => String(data.get(name) ?? "").trim();
    /** @type {Typed} */
    const typed = {
      text,
      all: (name) => data.getAll(name).map(String),
      list: (name) => text(name).split(/[\s,]+/).filter(Boolean),
      isFolded: (name) => element.querySelector(`details:not([open]) [name="${name}"]`) !== null,
    };
    const fault = /** @type {Element} */ (element.querySelector(".fault"));
    fault.replaceChildren();
    const show = (/** @type {string} */ message) => patch(fault, [h("p", {}, prose(capital(message)))]);
    return perform(element, () => work(typed), show);
  };
  return h(
    "form",
    { onsubmit, autocomplete: "off", "data-key": submit },
    fields,
    h("div.fault", { role: "alert", "data-kept": true }),
    h("div.row", { "data-key": "buttons" }, h(`button.${kind}`, { type: "submit" }, submit), beside),
  );
}

/**
 * @param {string} label
 * @param {Element} control
 * @param {Child} [hint]
 */
export function field(label, control, hint) {
  const named = h("label", {}, h("span", {}, label), control);
  return h("div.field", { "data-key": label }, named, hint && h("small", {}, typeof hint === "string" ? prose(hint) : hint));
}

/**
 * @param {string} name
 * @param {Parameters<typeof h>[1]} [attributes]
 */
export const input = (name, attributes) => h("input", { name, spellcheck: "false", autocapitalize: "off", ...attributes });

/**
 * @param {string} name
 * @param {(string | [string, string])[]} options A value, or a value and its label.
 * @param {Maybe<string>} chosen
 * @param {(value: string) => void} [onChange]
 */
export function select(name, options, chosen, onChange) {
  const option = (/** @type {string | [string, string]} */ item) => {
    const [value, label] = typeof item === "string" ? [item, item] : item;
    return h("option", { value, selected: value === chosen, "data-key": value }, label);
  };
  const onchange = onChange && ((/** @type {Event} */ event) => onChange(valueOf(event)));
  return h("select", { name, onchange }, options.map(option));
}

/** @param {Event} event */
export const valueOf = (event) => /** @type {HTMLInputElement} */ (event.target).value;

/**
 * A drop-down whose value is kept in the page's query string.
 *
 * @param {Visit} visit
 * @param {string} name
 * @param {string} label
 * @param {(string | [string, string])[]} options
 */
export function filter(visit, name, label, options) {
  // The address may name something that is gone, such as a removed trigger.
  const chosen = visit.query.get(name);
  const unlisted = chosen && !options.some((it) => [it].flat()[0] === chosen) ? [chosen] : [];
  const control = select(name, [...options, ...unlisted], chosen, (value) => refine({ [name]: value, before: "" }));
  control.ariaLabel = label;
  return control;
}

/**
 * Returns a search box, the first `items` that have each word typed into it, and a note if more do.
 *
 * @template T
 * @param {Visit} visit
 * @param {string} label
 * @param {T[]} items
 * @param {(item: T) => unknown[]} textsOf
 * @returns {[Child, T[], Child]}
 */
export function searched(visit, label, items, textsOf) {
  const wanted = visit.query.get("q") ?? "";
  const words = wanted.toLowerCase().split(/\s+/);
  const found = items.filter((item) => {
    const text = textsOf(item).join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const oninput = (/** @type {Event} */ event) => refine({ q: valueOf(event) });
  return [
    (items.length > FEW || wanted) && input("q", { type: "search", value: wanted, placeholder: label, "aria-label": label, oninput }),
    found.slice(0, MOST_ROWS),
    found.length > MOST_ROWS && h("p.muted", { "data-key": "rest" }, `These are the first ${MOST_ROWS} of ${number(found.length)}. Search to find the others.`),
  ];
}

/** @param {string} text */
export function copyButton(text) {
  // There is no clipboard for a page on plain HTTP, unless it is on loopback.
  return isSecureContext && button("Copy", () => navigator.clipboard.writeText(text).then(() => "Copied."));
}
