// From an event to its result, why another did not fire, and mending what failed.

import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { follow, heading, inspect, menu, press, see, signIn, step } from "./browser.js";
import { GATEWAY, listed, MARKUP, publish, rouse, subscribe, until } from "./world.js";

/** @typedef {import("./browser.js").Page} Page */

/** @param {import("./browser.js").Browser} browser */
export async function events(browser) {
  const page = await signIn(browser);
  await toItsResult(page);
  await whyNot(page);
  await refusal(page);
  await failures(page);
  await triggers(page);
  await tokens(page);
  await paging(page);
}

/** @param {Page} page */
async function toItsResult(page) {
  step("a test event is followed to its result");
  await menu(page, "Event types");
  await inspect(page, "event-types");
  await page.getByLabel("Search the types").fill("order");
  await follow(page, "order.paid");
  await page.getByLabel("Data").fill("{oops");
  await press(page, "Send");
  await see(page, "keys in double quotes");
  await inspect(page, "event-type");
  await page.getByLabel("Data").fill(`{"shop": "acme", "total": 250, "id": 9007199254740993, "note": ${JSON.stringify(MARKUP)}}`);
  await press(page, "Send");
  await see(page, "Gate: passed", "<b>Ship it.</b>", "Delivered to results", "9007199254740993", "<img src=x onerror=");
  assert.match(readFileSync("results.jsonl", "utf8"), /Ship it/);
  await page.getByText("Prompt", { exact: true }).click();
  await see(page, "Check this order for signs of fraud.");
  await inspect(page, "trail");
  await follow(page, "Open the run");
  await heading(page, "Run of large-orders");
  await see(page, "9007199254740993");
  await inspect(page, "run");
}

/** @param {Page} page */
async function whyNot(page) {
  step("the list is live, and a trail names the filter that an event missed");
  await menu(page, "Events");
  const odd = `a/b?c#d%e ${MARKUP}`;
  await publish("order.paid", "..", { shop: "acme", total: 5, note: "gift\u202efor me" });
  await publish("order.paid", odd, { shop: "globex", total: 900 });
  await see(page, "globex");
  await inspect(page, "events");
  await follow(page, "order.paid");
  await see(page, odd, "No match", "inferred", "are not stored");
  assert.match(await page.getByRole("row", { name: "shop" }).innerText(), /acme[^]*globex/);
  await inspect(page, "trail-unmatched");
  await follow(page, "Test the trigger on this event");
  await press(page, "Test");
  await see(page, "No match");

  step("or the gate that stopped it");
  await menu(page, "Events");
  await page.getByLabel("Find text or part of an id").fill("..");
  await page.keyboard.press("Enter");
  await follow(page, "Open its trail");
  await see(page, "Gate: filtered", "data.total >= 100", "gift\\u{202e}for me");
  await page.goto("/events/unheard-of");
  await see(page, "No event has this id");
}

/** @param {Page} page */
async function refusal(page) {
  step("a refused request is shown with its cause and without its body");
  await menu(page, "Refused");
  const headers = { "content-type": "application/json", "x-github-event": "push", "x-hub-signature-256": `sha256=${"0".repeat(64)}` };
  await fetch(`${GATEWAY}/ingest/github`, { method: "POST", headers, body: '{"private": "matter"}' });
  await see(page, "Bad signature");
  assert.doesNotMatch(await page.content(), /matter/);
  await inspect(page, "refused");
}

/** @param {Page} page */
async function failures(page) {
  step("a delivery is given up, and a run fails");
  const receiver = { refuses: "lost", took: /** @type {string[]} */ ([]) };
  const server = createServer(async (request, response) => {
    const { eventId, challenge } = /** @type {Record<string, string>} */ (await json(request));
    if (eventId === receiver.refuses) response.statusCode = 500;
    else receiver.took.push(eventId);
    response.end(JSON.stringify({ challenge }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  await subscribe("order.paid", `http://127.0.0.1:${port}/hook`);
  await publish("order.paid", "lost", { shop: "initech", total: 1 });
  await publish("stock.low", "tea", { article: "tea" });
  await menu(page, "Subscriptions");
  await see(page, "Failing");
  await inspect(page, "subscriptions");
  await publish("order.paid", "fine", { shop: "initech", total: 2 });
  await until(async () => (await listed("subscription", "list"))[0].givenUp === 1);
  await menu(page, "Overview");
  await see(page, "Needs you");
  await inspect(page, "overview");
  await page.goto("/events/lost");
  await see(page, "Attempt failed");
  await inspect(page, "trail-given-up");

  step("the delivery is replayed");
  await follow(page, "127.0.0.1");
  await see(page, "Failed attempts");
  await inspect(page, "subscription");
  receiver.refuses = "nothing";
  await press(page, "Replay");
  await until(() => receiver.took.includes("lost"));
  await page.getByRole("button", { name: "Replay" }).waitFor({ state: "detached" });
  await press(page, "Remove");
  await press(page.getByRole("dialog"), "Remove");
  await see(page, "No webhook subscriptions");
  server.close().closeAllConnections();

  step("the run is retried, and cancelled");
  await menu(page, "Runs");
  await inspect(page, "runs");
  await follow(page, "restock");
  await see(page, "Attempt 1: failed", "out of tea");
  await inspect(page, "run-failed");
  writeFileSync("stall", "");
  await press(page, "Retry");
  await see(page, "Attempt 2: running");
  await press(page, "Cancel the run");
  await see(page, "Attempt 2: cancelled");
}

/** @param {Page} page */
async function triggers(page) {
  step("a trigger is created, tested on a past event, paused, resumed and removed");
  await menu(page, "Triggers");
  await follow(page, "Create a trigger");
  await page.getByLabel("Name", { exact: true }).fill("restock");
  await page.getByRole("combobox", { name: "Event" }).selectOption("order.paid");
  await page.getByLabel("shop").fill("initech\nglobex");
  await page.getByRole("combobox", { name: "Agent" }).selectOption("clerk");
  await page.getByLabel("Instructions").fill("Thank the customer.");
  await press(page, "Create");
  await see(page, "There is already a trigger named");
  await inspect(page, "new-trigger");
  await page.getByLabel("Name", { exact: true }).fill("thanks");
  await press(page, "Create");
  await heading(page, "thanks");
  const [{ terms }] = await listed("trigger", "show", "thanks");
  assert.deepEqual([terms.arguments, terms.deliver], [{ shop: ["initech", "globex"] }, ["results"]]);
  await press(page, "Test");
  await see(page, "What the agent would read", /Thank the customer[^]*initech/);
  await press(page, "Pause");
  await see(page, "Paused by its owner");
  await inspect(page, "trigger");
  await menu(page, "Triggers");
  await inspect(page, "triggers");
  await press(page, "Resume");
  await see(page, "Resumed thanks");
  await follow(page, "thanks");
  await press(page, "Remove");
  await press(page.getByRole("dialog"), "Remove");
  await heading(page, "Triggers");
  assert.equal((await listed("trigger", "list")).length, 2);
}

/** @param {Page} page */
async function tokens(page) {
  step("a token is shown once, works, and is revoked");
  await menu(page, "Tokens");
  await page.getByLabel("Name").fill("till");
  await page.getByLabel("May publish").fill("order.*");
  await inspect(page, "tokens");
  await press(page, "Create");
  const secret = await page.locator(".copyable pre").innerText();
  await inspect(page, "token-made");
  const request = { method: "POST", headers: { authorization: `Bearer ${secret}` }, body: '{"name": "order.paid", "data": {}}' };
  assert.equal((await fetch(`${GATEWAY}/publish`, request)).status, 202);
  await press(page, "Done");
  await page.getByText(secret).waitFor({ state: "detached" });
  await press(page, "Revoke");
  await press(page.getByRole("dialog"), "Revoke");
  await see(page, "Revoked till");
  assert.equal((await fetch(`${GATEWAY}/publish`, request)).status, 401);
}

/** @param {Page} page */
async function paging(page) {
  step("the log is read by page and by type");
  await rouse("publish", "order.paid", JSON.stringify(Array(50).fill({ shop: "bulk" })));
  await menu(page, "Events");
  await follow(page, "Older");
  await see(page, "globex");
  assert.equal(await page.getByText("bulk").count(), 0);
  await page.getByLabel("Event type").selectOption("stock.low");
  await page.getByText("globex").waitFor({ state: "detached" });
  await page.getByText('"article"').click();
  await heading(page, "stock.low");
}
