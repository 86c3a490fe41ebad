// Finding one event among thousands, costs, and pages with long names. It needs `crowded.toml`.

import assert from "node:assert/strict";
import { appendFileSync, writeFileSync } from "node:fs";
import { follow, heading, inspect, menu, press, see, signIn, step } from "./browser.js";
import { listed, MARKUP, publish, rouse, subscribe, until } from "./world.js";

/** @typedef {import("./browser.js").Page} Page */

const LONG = "a-name-that-somebody-made-very-long-in-order-to-say-everything";
const TYPE = "warehouse.shipment.customs_declaration.amendment_requested";
const SHOP = "the-shop-with-the-longest-name-of-all-our-customers";
const LONG_ID = `amendment-${"0123456789".repeat(20)}`;

/** Each layout is tightest just above the width at which it begins. */
const WIDTHS = [320, 434, 578, 612, 720, 834, 896, 940, 1090, 1186, 1250, 1280];

/** @param {import("./browser.js").Browser} browser */
export async function crowded(browser) {
  const page = await signIn(browser);
  await fill();
  await finding(page);
  await costs(page);
  await removedTrigger(page);
  await focus(page);
  await everyPage(page);
  await longLists(page);
}

async function fill() {
  step("the log is filled");
  await publish("order.paid", "inv-7731-a", { shop: "globex", note: `${"hay ".repeat(200)}a Needle ${MARKUP}` });
  await publish("stock.low", "tea", { article: "tea" });
  for (let thousand = 0; thousand < 3; thousand++) {
    const orders = Array.from({ length: 1000 }, (_, index) => ({ shop: "bulk", order: `no-${thousand * 1000 + index}` }));
    await rouse("publish", "order.paid", JSON.stringify(orders));
  }
  await subscribe(TYPE, String(process.env.SERVER));
  await publish(TYPE, LONG_ID, { shop: SHOP, parcel: "P".repeat(150) });
  await publish(TYPE, "second", { shop: SHOP, parcel: "small" });
  await until(async () => (await listed("trigger", "show", LONG))[0].costs.total === 0.5);
}

/** @param {Page} page */
const focused = (page) => page.locator(":focus");

/** @param {Page} page */
async function finding(page) {
  step("an event is found by its text, and by what became of it");
  await menu(page, "Events");
  const box = page.getByLabel("Find text or part of an id");
  await box.fill("needle 7731");
  await box.press("Enter");
  await see(page, "Found 1 in 3,004 events.");
  assert.deepEqual(await page.locator("tbody mark").allInnerTexts(), ["7731", "Needle"]);
  assert.equal(await focused(page).inputValue(), "needle 7731");
  await inspect(page, "events-found");
  await box.fill("");
  await page.getByLabel("Outcome").selectOption("failed");
  await see(page, '{"article":"tea"}');
  assert.equal(await page.locator("tbody tr").count(), 1);

  step("by a filter's value and by its time");
  await page.goto("/events");
  await page.getByText("By time, filter or trigger").click();
  await page.getByRole("combobox", { name: "Filter" }).selectOption("shop");
  await page.getByLabel("Has the value").fill("globex");
  await page.getByLabel("Since").fill("2020-01-01T00:00");
  await press(page, "Search");
  await see(page, "Found 1 in", "inv-7731-a");
  await inspect(page, "events-filtered");
  await page.getByLabel("Until").fill("2020-01-02T00:00");
  await press(page, "Search");
  await see(page, "No such events");
  await page.getByLabel("Until").fill("2019-01-01T00:00");
  await press(page, "Search");
  await see(page, "must be earlier than");

  step("Back returns to the row that was opened, in a search and in a list that has moved on");
  for (const address of ["/events?q=bulk&before=1500", "/events"]) {
    await page.goto(address);
    const row = page.locator("tbody tr").nth(40);
    await row.scrollIntoViewIfNeeded();
    const [href, place] = [await row.getByRole("link").getAttribute("href"), await row.boundingBox()];
    await row.getByRole("link").click();
    await heading(page, "order.paid");
    await rouse("publish", "order.paid", JSON.stringify(Array(60).fill({ shop: "bulk" })));
    await page.goBack();
    await heading(page, "Events");
    assert.equal(await focused(page).getAttribute("href"), href);
    assert.ok(Math.abs(Number((await row.boundingBox())?.y) - Number(place?.y)) < 2, address);
  }
}

/** @param {Page} page */
async function costs(page) {
  step("each tile leads to the page that explains it");
  const tiles = { "Failed runs": "restock", "Failed webhooks": "server error", Events: "bulk", Runs: "Not delivered yet", Lag: /Lag|Waiting/, Cost: "$0.50" };
  for (const [label, text] of Object.entries(tiles)) {
    await menu(page, "Overview");
    await page.locator(".tile").filter({ has: page.getByText(label, { exact: true }) }).click();
    await page.locator(".tiles").waitFor({ state: "detached" });
    await see(page, text);
  }

  step("costs are shown by day, for a trigger and for a case");
  await see(page, "30 days$0.50", "Most expensive cases");
  await follow(page, "small");
  await heading(page, "small");
  await see(page, "Cost by day", "30 days$0.25");
  await follow(page, LONG);
  await heading(page, LONG);
  await see(page, "Cost by day", "30 days$0.50");
}

/** @param {Page} page */
async function removedTrigger(page) {
  step("a removed trigger's run offers nothing that fails");
  await rouse("trigger", "add", "gone", "--event", "stock.low", "--agent", "moody");
  writeFileSync("stall", "");
  await publish("stock.low", "coffee", {});
  await until(async () => (await listed("run", "list", "--trigger", "gone"))[0]?.state === "running");
  const [{ id }] = await listed("run", "list", "--trigger", "gone");
  await page.goto(`/runs/${id}`);
  await press(page, "Cancel the run");
  await page.getByRole("button", { name: "Retry" }).waitFor();
  assert.match(await focused(page).innerText(), /^Retry/);
  await rouse("trigger", "remove", "gone");
  for (const address of [`/runs/${id}`, "/events/coffee"]) {
    await page.goto(address);
    const panel = page.locator(address.startsWith("/runs") ? ".page" : ".panel", { hasText: "goneremoved" });
    await panel.waitFor();
    assert.equal(await panel.locator("button, a[href^='/triggers/']").count(), 0, address);
  }

  step("an unknown address gets a page");
  assert.equal((await page.goto("/no/such/page"))?.status(), 404);
  await heading(page, "Not found");
  assert.equal(await page.locator("nav [aria-current]").count(), 0);
  await inspect(page, "not-found");
  await follow(page, "Go to the overview");
  await heading(page, "Overview");
}

/** @param {Page} page */
async function focus(page) {
  step("the focus stays where a row was, and on no button");
  for (const name of ["one", "three", "two"]) await rouse("token", "create", name, "--subscribe", "order.*");
  await menu(page, "Tokens");
  await press(page.getByRole("row", { name: /^three/ }), "Revoke");
  await press(page.getByRole("dialog"), "Revoke");
  await page.getByRole("row", { name: /^three/ }).waitFor({ state: "detached" });
  assert.match(await focused(page).innerText(), /^two/);
}

/** @param {Page} page */
async function everyPage(page) {
  const [[run], [{ id }], [subscription]] = [await listed("run", "list", "--trigger", LONG), await listed("case", "list"), await listed("subscription", "list")];
  const lists = ["events", "event-types", "subscriptions", "triggers", "cases", "runs", "costs", "connections", "tokens", "new-trigger"];
  const addresses = {
    ...Object.fromEntries(lists.map((name) => [name, `/${name}`])),
    overview: "/",
    trail: `/events/${LONG_ID}`,
    "event-type": `/event-types/${TYPE}`,
    subscription: `/subscriptions/${subscription.id}`,
    trigger: `/triggers/${LONG}`,
    case: `/cases/${id}`,
    run: `/runs/${run.id}`,
  };
  for (const [name, address] of Object.entries(addresses)) {
    await page.goto(address);
    await page.locator("h1").waitFor();
    await inspect(page, `crowded-${name}`, WIDTHS);
  }
}

/** @param {Page} page */
async function longLists(page) {
  step("one of hundreds of tokens is found, and the form below them is reached");
  const tokens = Array.from({ length: 220 }, (_, n) => `[tokens.customer-${n}]\nsecret = "${n}-${"0123456789abcdef".repeat(2)}"\nsubscribe = ["order.*"]\narguments = { shop = "shop-${n}-" }`);
  const idle = Array.from({ length: 8 }, (_, n) => `idle-${n}`);
  const triggers = idle.map((name) => `[triggers.${name}]\nevent = "order.paid"\nagent = "none"`);
  appendFileSync("rouse.toml", `\n${[...tokens, ...triggers].join("\n")}\n`);
  const rows = page.locator("tbody tr");
  await menu(page, "Tokens");
  await see(page, "These are the first 200 of 224.");
  assert.equal(await rows.count(), 200);
  await press(page, "Create a token");
  assert.equal(await focused(page).getAttribute("name"), "name");
  await page.getByLabel("Search the tokens").fill("SHOP-99-");
  await rows.nth(1).waitFor({ state: "detached" });
  assert.match(await rows.innerText(), /^customer-99\s/);

  step("triggers are narrowed to those in trouble, or by their terms");
  await menu(page, "Triggers");
  await see(page, "idle-7");
  await page.getByLabel("Search the triggers").fill("moody stock");
  await rows.nth(1).waitFor({ state: "detached" });
  assert.match(await rows.innerText(), /^restock\s/);
  await page.getByLabel("Search the triggers").fill("");
  await see(page, "idle-7");
  await inspect(page, "crowded-triggers-many");
  await page.getByLabel("Show").selectOption("trouble");
  await page.getByText("idle-7").waitFor({ state: "detached" });
  await see(page, LONG);

  step("the overview folds a long list away");
  for (const name of idle) await rouse("trigger", "pause", name);
  await menu(page, "Overview");
  const paused = page.locator(".panel", { hasText: "Paused triggers" });
  await paused.getByText("Show 2 more").waitFor();
  assert.equal(await paused.getByRole("link").count(), 6);
  await paused.getByText("Show 2 more").click();
  assert.equal(await paused.getByRole("link").count(), 8);
  await inspect(page, "crowded-overview-paused");
}
