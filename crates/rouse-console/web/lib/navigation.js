// Lets a page request a redraw, or go to another page.

export function redraw() {
  dispatchEvent(new Event("redraw"));
}

/**
 * Goes to another page, and notes the place on this one for a return to it.
 *
 * @param {string} address
 * @param {Element} [link] What the user clicked.
 */
export function go(address, link) {
  history.replaceState({ scrollY, link: link?.getAttribute("href"), top: link?.getBoundingClientRect().top }, "");
  history.pushState(null, "", address);
  dispatchEvent(new Event("arrive"));
}

/** Scrolls to where the user left this page, and focuses the link that they clicked. Says if it is still there. */
export function returnToPlace() {
  const { scrollY = 0, link, top } = history.state ?? {};
  scrollTo(0, scrollY);
  const distance = (/** @type {Element} */ it) => it.getBoundingClientRect().top - top;
  const same = [...document.querySelectorAll("main a")].filter((it) => it.getAttribute("href") === link);
  const [nearest] = same.sort((a, b) => Math.abs(distance(a)) - Math.abs(distance(b)));
  if (!(nearest instanceof HTMLElement)) return false;
  scrollBy(0, distance(nearest));
  nearest.focus({ preventScroll: true });
  return true;
}

/**
 * Changes the page's query, and stays on it.
 *
 * @param {Record<string, string>} values An empty one is removed.
 */
export function refine(values) {
  const url = new URL(location.href);
  for (const [name, value] of Object.entries(values)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  history.replaceState(null, "", url);
  redraw();
}

/** @param {string} id */
export function eventAddress(id) {
  // The browser would resolve `.` or `..` as a path segment, so such an id goes in the query.
  return `/events/${/^\.\.?$/.test(id) ? "?id=" : ""}${encodeURIComponent(id)}`;
}
