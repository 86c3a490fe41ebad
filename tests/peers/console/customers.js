// A team with customers: finding one, sending its events again, and erasing them.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { follow, heading, inspect, menu, press, see, signIn, step } from "./browser.js";
import { listed, MARKUP, publish, rouse, subscribe, until } from "./world.js";

const LONG = `globex-${"international-".repeat(3)}holdings`;

/** @param {import("./browser.js").Browser} browser */
export async function customers(browser) {
  /** @type {string[]} */
  const took = [];
  const server = createServer(async (request, response) => {
    const { challenge, eventId } = /** @type {{ challenge?: string, eventId?: string }} */ (await json(request));
    if (eventId && request.url === "/acme") took.push(eventId);
    else if (eventId) response.statusCode = 500;
    response.end(JSON.stringify({ challenge }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  for (const [name, shop] of [["acme", "acme"], [LONG, MARKUP]]) {
    const token = await rouse("token", "create", name, "--subscribe", "order.*", "--args", JSON.stringify({ shop }));
    await subscribe("order.paid", `http://127.0.0.1:${port}/${name}`, token);
  }
  await publish("order.paid", "theirs", { shop: "acme", total: 120 });
  await publish("order.paid", "missed", { shop: MARKUP, total: 1 });
  await publish("order.paid", "nobody's", { total: 1 });
  const page = await signIn(browser);
  const rows = page.locator("tbody tr");

  step("a subscription that has ended says when, why and what it was owed");
  await menu(page, "Subscriptions");
  await see(page, "Failing");
  await rouse("token", "revoke", LONG);
  await see(page, "access was revoked. Still owed: 1 event.");
  await inspect(page, "subscriptions-of-customers");
  await rows.filter({ hasText: LONG }).getByRole("link").click();
  await page.getByRole("link", { name: "missed" }).first().waitFor();
  await inspect(page, "subscription-ended");

  step("a customer is found by its pins, in the list and in a trail");
  await menu(page, "Subscriptions");
  await page.getByLabel("Pinned to").fill("acme");
  await press(page, "Find");
  await see(page, "must be a JSON object");
  await page.getByLabel("Pinned to").fill('{"shop": "acme"}');
  await press(page, "Find");
  await until(async () => (await rows.count()) === 1);

  step("a day's events are sent again");
  await follow(page, "127.0.0.1");
  await page.getByLabel("From").fill("2001-01-01T00:00");
  await press(page, "Send again");
  await see(page, "Sending 1 event again.");
  await until(() => took.length === 2);
  await inspect(page, "subscription-of-a-customer");
  await page.goto("/events/theirs");
  await see(page, LONG, "Ship it");
  await page.getByText("Only one customer's subscriptions").click();
  await page.getByLabel("Client").fill("acme");
  await press(page, "Find");
  await page.getByText(LONG).waitFor({ state: "detached" });
  await press(page, "Replay");
  await until(() => took.length === 3);
  assert.deepEqual(took, ["theirs", "theirs", "theirs"]);
  await inspect(page, "trail-of-a-customer");

  step("an event that reached no customer is shown");
  await menu(page, "Refused");
  await see(page, "Unassigned", "no client that is pinned on");

  step("a customer is erased, after its counts");
  await rouse("backup", "monday.db");
  await menu(page, "Subscriptions");
  await follow(page, "Erase a customer's events");
  await heading(page, "Erase");
  await page.getByLabel("A customer's pins").fill('{"shop": "acme"}');
  await press(page, "Count");
  await see(page, "1 of order.paid", "monday.db");
  await inspect(page, "erase");
  assert.equal((await listed("why")).length, 3);
  await press(page, "Erase");
  await press(page.getByRole("dialog"), "Erase");
  await page.getByRole("heading", { name: /^Erased/ }).waitFor();
  await menu(page, "Runs");
  await follow(page, "large-orders");
  await see(page, /it was erased/i, "Delivered to");
  assert.equal(await page.getByRole("link", { name: "erased" }).count(), 0);
  await inspect(page, "run-erased");

  step("one event is erased from its trail");
  await page.goto("/events/missed");
  await follow(page, "Erase this event");
  await press(page, "Count");
  await press(page, "Erase");
  await press(page.getByRole("dialog"), "Erase");
  await page.getByRole("heading", { name: /^Erased/ }).waitFor();
  assert.deepEqual((await listed("why")).map((event) => event.eventId), ["nobody's"]);
  server.close().closeAllConnections();
}
