// The owner's browser, and what must hold on every page.

import assert from "node:assert/strict";
import { chromium } from "playwright-core";
import { CONSOLE, rouse } from "./world.js";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").BrowserContext} Browser */

const SIZES = { wide: { width: 1280, height: 800 }, narrow: { width: 320, height: 720 } };

/**
 * Fails if a page of the console throws, breaks its own policy, or loads from elsewhere.
 *
 * @param {(browser: Browser) => Promise<void>} flow
 */
export async function withBrowser(flow) {
  // Whatever the browser or a page asks for, no name but loopback's resolves.
  const args = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"];
  const launched = await chromium.launch({ executablePath: process.env.CHROMIUM, args });
  const browser = await launched.newContext({ viewport: SIZES.wide, baseURL: CONSOLE });
  browser.setDefaultTimeout(45_000);
  /** @type {string[]} */
  const faults = [];
  browser.on("page", (page) => {
    const note = (/** @type {string} */ fault) => page.url().startsWith(CONSOLE) && faults.push(fault);
    page.on("pageerror", (error) => note(error.stack ?? error.message));
    page.on("console", (line) => /Content Security|Trusted/.test(line.text()) && note(line.text()));
    page.on("request", (it) => it.isNavigationRequest() || it.url().startsWith(CONSOLE) || note(it.url()));
  });
  try {
    await flow(browser);
    assert.deepEqual(faults, []);
  } catch (error) {
    for (const page of browser.pages()) console.error(page.url(), await page.locator("body").innerText());
    console.error(faults);
    throw error;
  } finally {
    await launched.close();
  }
}

/** @param {string} name */
export const step = (name) => console.log(name);

/** @param {Browser} browser */
export async function signIn(browser) {
  const page = await browser.newPage();
  await page.goto(await rouse("open"));
  await heading(page, "Overview");
  return page;
}

/**
 * @param {Page} page
 * @param {string | RegExp} name
 */
export const heading = (page, name) => page.getByRole("heading", { name, level: 1, exact: true }).waitFor();

/**
 * @param {Page} page
 * @param {(string | RegExp)[]} texts
 */
export async function see(page, ...texts) {
  for (const text of texts) await page.getByText(text).filter({ visible: true }).first().waitFor();
}

/**
 * @param {Page | import("playwright-core").Locator} within
 * @param {string} name
 */
export const press = (within, name) => within.getByRole("button", { name, exact: true }).click();

/**
 * @param {Page} page
 * @param {string} name
 */
export const follow = (page, name) => page.getByRole("main").getByRole("link", { name }).first().click();

/**
 * @param {Page} page
 * @param {string} name
 */
export async function menu(page, name) {
  await page.getByRole("navigation").getByRole("link", { name: new RegExp(`^${name}`) }).click();
  await heading(page, name);
}

/**
 * Runs in the page, and names what scrolls sideways or is too small to touch.
 *
 * @param {HTMLElement | SVGElement} root
 * @param {boolean} byTouch
 */
function misfits(root, byTouch) {
  const wide = [root, ...root.querySelectorAll(".table, .panel")].filter((it) => it.scrollWidth > it.clientWidth);
  const controls = root.querySelectorAll("button:not(.skip), .button, select, summary, nav a, .row > a, input:not(.check input), .check");
  const small = [...controls].filter((it) => byTouch && it.checkVisibility() && it.getBoundingClientRect().height < 43.5);
  const name = (/** @type {Element} */ it) => `${it.tagName} ${it.textContent?.slice(0, 40)}`;
  return [...wide.map((it) => `${name(it)} is ${it.scrollWidth} wide in ${it.clientWidth}`), ...small.map((it) => `${name(it)} is too small`)];
}

/**
 * Checks that the page fits windows of any width, that a finger can hit its controls, and that no outside text
 * became markup or is a code.
 *
 * @param {Page} page
 * @param {string} name
 * @param {number[]} [widths] From the narrowest to the usual one.
 */
export async function inspect(page, name, widths = [SIZES.narrow.width, 900, SIZES.wide.width]) {
  const folder = process.env.ROUSE_SCREENSHOTS;
  assert.equal(await page.locator("main :is(script, b, img:not([src^='/assets/']))").count(), 0, name);
  assert.doesNotMatch(await page.getByRole("main").innerText(), /http.[45]xx|connection_refused|tls_error/i, name);
  for (const width of widths) {
    await page.setViewportSize({ width, height: 800 });
    assert.deepEqual(await page.locator("html").evaluate(misfits, width === widths[0]), [], `${name} at ${width} pixels`);
    const size = Object.entries(SIZES).find(([, it]) => it.width === width)?.[0];
    for (const colorScheme of folder && size ? /** @type {const} */ (["dark", "light"]) : []) {
      await page.emulateMedia({ colorScheme });
      await page.screenshot({ path: `${folder}/${name}-${size}-${colorScheme}.png`, fullPage: true });
    }
  }
  step(`inspected ${name}`);
}
