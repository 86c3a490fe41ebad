// Draws the page for the current URL, and keeps it up to date.

import { get, Refusal, SESSION } from "./lib/api.js";
import { h, patch } from "./lib/dom.js";
import { capital } from "./lib/format.js";
import { go, returnToPlace } from "./lib/navigation.js";
import { empty, page, panel } from "./lib/parts.js";
import { signedOut, spendLink } from "./pages/sign-in.js";
import { currentRoute } from "./routes.js";
import { shell } from "./shell.js";

const EVERY_MS = 2000;

/** The pause between refreshes is at least this multiple of the last one's duration, to limit the load on Rouse. */
const REST = 5;
const LONGEST_REST_MS = 15_000;

const root = /** @type {Element} */ (document.getElementById("app"));

/** @type {import("./shell.js").Frame} */
const frame = { section: "/", waiting: 0, menuOpen: false, paused: false };

let stay = arrive();
let drawings = 0;
let timer = 0;

function arrive(isReturn = false) {
  const { page, subject, section } = currentRoute();
  Object.assign(frame, { section, menuOpen: false });
  /** @type {Map<string, Promise<any>>} */
  const answers = new Map();
  /** @type {any} */
  let state;
  /** @type {Visit} */
  const visit = {
    subject,
    query: new URLSearchParams(),
    isReturn,
    isDrawn: false,
    state: (first) => (state ??= first()),
    once(path) {
      const answer = answers.get(path) ?? get(path);
      answers.set(path, answer);
      answer.catch(() => answers.delete(path));
      return answer;
    },
  };
  return { page, visit, key: Math.random(), drawn: /** @type {Element | undefined} */ (undefined) };
}

async function countWaiting() {
  /** @type {Waiting} */
  const { requests, cards } = await get("approvals");
  frame.waiting = requests.length + cards.filter((card) => card.requester.kind === "agent").length;
}

/** @returns {Promise<Element | undefined>} Nothing if there is no session. */
async function compose() {
  if (!localStorage.getItem(SESSION)) return undefined;
  const { page: draw, visit, drawn } = stay;
  Object.assign(visit, { query: new URLSearchParams(location.search), isDrawn: Boolean(drawn), every: undefined });
  try {
    const [content] = await Promise.all([draw(visit), countWaiting()]);
    frame.outage = undefined;
    return content;
  } catch (thrown) {
    if (!(thrown instanceof Refusal)) reportError(thrown);
    const error = thrown instanceof Refusal ? thrown : new Refusal(400, String(thrown));
    if (error.status === 401) return undefined;
    const passing = error.status === 0 || error.status >= 500;
    frame.outage = passing ? error.message : undefined;
    // Keeps the current page during an outage, so that typed input is not lost.
    if (passing && drawn) return drawn;
    const title = error.status === 404 ? "Not found" : "Cannot show this page";
    const href = frame.section || "/";
    const way = h("a.button.plain", { href }, href === "/" ? "Go to the overview" : "Go back to the list");
    return page({ title }, panel({}, empty("refused", "Nothing to show", capital(error.message), way)));
  }
}

async function draw() {
  clearTimeout(timer);
  const [drawing, first] = [++drawings, !stay.drawn];
  const began = performance.now();
  const content = await compose();
  if (drawing !== drawings) return;
  if (!content) {
    document.title = "Sign in · Rouse";
    // Whoever signs in next must not find what this visit kept, such as a new token's secret.
    stay = arrive();
    sessionStorage.clear();
    return patch(root, [signedOut()]);
  }
  // A new key for each visit, so that nothing typed on one page turns up on another.
  const holder = h("div", { id: "content", "data-key": stay.key, "data-kept": true });
  const searching = document.activeElement?.closest("[role=search] [name]")?.getAttribute("name");
  patch(root, shell(frame, holder));
  if (content !== stay.drawn) patch(/** @type {Element} */ (document.getElementById("content")), [content]);
  stay.drawn = content;
  const title = document.querySelector("h1")?.textContent;
  document.title = `${frame.waiting ? `(${frame.waiting}) ` : ""}${title} · Rouse`;
  if (first && !returnToPlace() && drawing > 1) {
    // A search leads to a new page, on which the user may want to change it.
    const field = searching ? document.querySelector(`[role=search] [name="${searching}"]`) : null;
    /** @type {HTMLElement | null} */ (field ?? document.querySelector("h1"))?.focus({ preventScroll: true });
    if (field instanceof HTMLInputElement && field.type === "search") field.selectionStart = field.value.length;
  }
  const { every = EVERY_MS } = stay.visit;
  const rest = first || every === 0 ? 0 : Math.min(REST * (performance.now() - began), LONGEST_REST_MS);
  if (!frame.paused) timer = setTimeout(() => document.hidden || draw(), Math.max(every, rest));
}

/** @param {boolean} isReturn */
async function enter(isReturn) {
  await spendLink();
  stay = arrive(isReturn);
  await draw();
}

/**
 * The link that was clicked. A click elsewhere in a table row counts as a click on the row's first link.
 *
 * @param {EventTarget | null} target
 */
function linkAt(target) {
  if (!(target instanceof Element) || target.closest("button")) return null;
  const row = getSelection()?.toString() ? null : target.closest("tr");
  return target.closest("a") ?? row?.cells[0].querySelector("a");
}

/** @param {Event} event */
function ignoreOnButton(event) {
  if (!(event.target instanceof Element && event.target.closest("button"))) return;
  event.preventDefault();
  event.stopPropagation();
}

addEventListener("click", (event) => {
  const anchor = linkAt(event.target);
  const modified = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (!anchor || modified || anchor.target || anchor.origin !== location.origin) return;
  event.preventDefault();
  go(anchor.href, anchor);
});
// The first press may replace the button, such as Pause with Resume. So buttons ignore the second click of a
// double click, and the repeats of a held key.
addEventListener("click", (event) => event.detail > 1 && ignoreOnButton(event), { capture: true });
addEventListener("keydown", (event) => event.repeat && event.key === "Enter" && ignoreOnButton(event), { capture: true });
addEventListener("arrive", () => enter(false));
addEventListener("popstate", () => enter(true));
addEventListener("redraw", draw);
addEventListener("storage", (event) => event.key === SESSION && draw());
document.addEventListener("visibilitychange", () => document.hidden || frame.paused || draw());
history.scrollRestoration = "manual";
await enter(false);
