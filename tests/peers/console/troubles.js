// What the pages say when something has not arrived, waits or is broken. It needs `troubles.toml`.

import assert from "node:assert/strict";
import { mkdirSync, writeFileSync } from "node:fs";
import { follow, heading, inspect, menu, press, see, signIn, step } from "./browser.js";
import { listed, publish, rouse, until } from "./world.js";

/** @typedef {import("./browser.js").Page} Page */

const KEYED = `
description = "Wants a key."
command     = [${JSON.stringify(process.env.NODE)}, ${JSON.stringify(`${process.env.PEERS}/keyed-server.js`)}, "--stdio"]
env         = { KEY = "\${KEY}" }
variables   = [{ name = "KEY", prompt = "Your key" }]`;

/** @param {import("./browser.js").Browser} browser */
export async function troubles(browser) {
  const page = await signIn(browser);
  await outcomes(page);
  await backlogs(page);
  await paused(page);
  await revokedKey(page);
  await warnings(page);
}

/**
 * @param {Page} page
 * @param {string} name
 */
const rowOf = (page, name) => page.getByRole("row", { name: new RegExp(`^${name} `) });

/** @param {Page} page */
async function outcomes(page) {
  step("a dropped result is shown as dropped, and a failure that was not sent as not sent");
  await publish("refund.asked", "one", { desk: "front" });
  await page.goto("/events/one");
  await see(page, "Waiting for front", "Skipped answers", "Nothing was sent");
  await press(page, "Drop");
  await press(page.getByRole("dialog"), "Drop");
  await see(page, "Dropped by you, for front", "the result for front was dropped");
  assert.doesNotMatch(await page.getByRole("main").innerText(), /Delivered to|Failure reported/);
  await inspect(page, "trail-dropped");
}

/** @param {Page} page */
async function backlogs(page) {
  step("a long queue hides no other destination");
  await rouse("publish", "refund.asked", JSON.stringify(Array(71).fill({ desk: "back" })));
  await publish("refund.asked", "two", { desk: "front" });
  await menu(page, "Runs");
  await page.locator(".backlog", { hasText: /^back71 waiting/ }).waitFor();
  await page.locator(".backlog", { hasText: /^front1 waiting/ }).waitFor();
  await see(page, "Not delivered yet72");
  await page.getByText("Show the oldest").click();
  await see(page, "These are the oldest 10 of 71");
  await inspect(page, "runs-undelivered");
}

/** @param {Page} page */
async function paused(page) {
  step("a double click pauses a trigger, and does not resume it");
  await rouse("trigger", "add", "resting", "--event", "order.paid", "--agent", "none");
  await menu(page, "Triggers");
  await rowOf(page, "resting").getByRole("button", { name: "Pause" }).click();
  await secondClick(page, rowOf(page, "resting").getByRole("button", { name: "Resume" }));

  step("the events that wait for it are counted on each page");
  await rouse("publish", "order.paid", JSON.stringify(Array(5).fill({ shop: "initech" })));
  await rowOf(page, "resting").getByRole("cell", { name: "5", exact: true }).waitFor();
  assert.equal((await listed("trigger", "show", "resting"))[0].state, "paused");
  await menu(page, "Overview");
  await see(page, "5 events waiting");
  await inspect(page, "overview-paused");
  await follow(page, "resting");
  await heading(page, "resting");
  await see(page, "Waiting5");
  await press(page, "Remove");
  await see(page, "It has 5 events waiting");
  await press(page.getByRole("dialog"), "Keep it");

  step("a double click cancels a run, and does not start it again");
  writeFileSync("stall", "");
  await publish("stock.low", "tea", {});
  await page.goto("/events/tea");
  await see(page, "Attempt 1: running");
  await press(page, "Cancel the run");
  await secondClick(page, page.getByRole("button", { name: "Retry" }));
  await see(page, "Attempt 1: cancelled");
  assert.equal((await listed("run", "list", "--trigger", "restock"))[0].state, "cancelled");
}

/**
 * Ends a double click whose first half has already changed the page.
 *
 * @param {Page} page
 * @param {import("playwright-core").Locator} button
 */
async function secondClick(page, button) {
  await button.hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
}

/** @param {Page} page */
async function revokedKey(page) {
  step("a check of a server whose key is revoked fails, and asks for a new key");
  mkdirSync("catalog");
  writeFileSync("catalog/keyed.toml", KEYED);
  writeFileSync("key.txt", "the-first-key");
  await menu(page, "Connections");
  await press(page, "Install keyed");
  await page.getByLabel("Your key").fill("the-first-key");
  await press(page, "Approve");
  await see(page, "3 tools");
  writeFileSync("key.txt", "the-second-key");
  await menu(page, "Connections");
  await press(rowOf(page, "keyed"), "Check");
  await page.getByRole("status").getByText("Failed").waitFor();
  assert.doesNotMatch(await page.getByRole("main").innerText(), /Connected/);
  await inspect(page, "card-check-failed");
  await menu(page, "Connections");
  await rowOf(page, "keyed").getByText("Failed", { exact: true }).waitFor();
  await press(rowOf(page, "keyed"), "Check");
  await page.getByLabel("Your key").fill("the-second-key");
  await press(page, "Try again");
  await see(page, "Connected", "3 tools");
  await menu(page, "Connections");
  await rowOf(page, "keyed").getByText("Enabled", { exact: true }).waitFor();
}

/** @param {Page} page */
async function warnings(page) {
  step("disabling a server names the triggers that need it");
  await rouse("trigger", "add", "tooled", "--event", "order.paid", "--agent", "caller", "--tools", "keyed/show_*");
  await rowOf(page, "keyed").getByText("tooled").waitFor();
  await press(rowOf(page, "keyed"), "Disable");
  await see(page, "These triggers need it: tooled.");
  await press(page.getByRole("dialog"), "Disable");
  await until(async () => (await listed("connect", "list"))[0].state === "disabled");
  await inspect(page, "connections-disabled");

  step("a trigger that cannot do its work has a warning in the list, with the cause");
  await publish("refund.asked", "three", { desk: "side" });
  await menu(page, "Triggers");
  const causes = {
    tooled: "The server keyed is disabled",
    absent: "Rouse keeps trying",
    doubtful: "where",
    "to-back": "The destination back has not taken",
  };
  for (const [name, cause] of Object.entries(causes)) {
    await rowOf(page, name).filter({ hasText: cause }).getByText("Warning", { exact: true }).waitFor();
  }
  await rowOf(page, "large-orders").getByText("On", { exact: true }).waitFor();
  await inspect(page, "triggers-warnings");
  await menu(page, "Overview");
  // It may be among the rows that are folded away.
  await page.getByText("The server keyed is disabled. These triggers need it: tooled.").first().waitFor({ state: "attached" });
  await inspect(page, "overview-troubles");
}
