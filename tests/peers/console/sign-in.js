// An SDK's client signs in at the built-in issuer. $SERVER is its command, as a JSON list.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";
import { listen } from "../support.js";
import { follow, heading, inspect, menu, press, see, signIn, step } from "./browser.js";
import { GATEWAY, listed, publish, until } from "./world.js";

/** @param {import("./browser.js").Browser} browser */
export async function signInOfAClient(browser) {
  const [program, ...args] = JSON.parse(process.env.SERVER ?? "");
  const client = spawn(program, [...args, `${GATEWAY}/mcp`], { stdio: ["ignore", "pipe", "inherit"] });
  /** @type {Record<string, any>[]} */
  const facts = [];
  createInterface(client.stdout).on("line", (line) => facts.push(JSON.parse(line)));
  const told = async (/** @type {string} */ key) => {
    await until(() => (assert.equal(client.exitCode, null), facts.some((fact) => key in fact)));
    step(`the client says ${key}`);
    return facts.find((fact) => key in fact)?.[key];
  };

  try {
    const link = await told("link");
    const user = await browser.newPage();
    await refusesOtherSites(user, link);
    await user.goto(link);
    await heading(user, "A client at 127.0.0.1 wants access");
    await see(user, "read and subscribe to all events", / SDK”, which nobody has checked/);
    await inspect(user, "consent");
    await press(user, "Ask the owner");
    await heading(user, "Waiting for the owner");
    await inspect(user, "consent-waiting");

    const owner = await signIn(browser);
    await menu(owner, "Approvals");
    await follow(owner, "Let a client at 127.0.0.1 sign in");
    await see(owner, user.url().split("/").at(-1) ?? "");
    await owner.getByLabel("May subscribe to").fill("order.*");
    await owner.getByLabel("Pinned to").fill('{"shop": "acme"}');
    await inspect(owner, "approval-sign-in");
    await press(owner, "Approve");
    await see(owner, "Approved.", 'the events order.*, if shop is "acme"');
    await see(user, "You are back at the app.");

    await told("subscribed");
    await told("refreshed");
    await publish("order.paid", "of-another-shop", { shop: "globex" });
    await publish("order.paid", "before", { shop: "acme" });
    assert.equal(await told("event"), "before");
    assert.ok(!facts.some((fact) => fact.refused));

    await menu(owner, "Tokens");
    await see(owner, "sign-in");
    await inspect(owner, "tokens-with-a-grant");
    await press(owner, "Revoke");
    await press(owner.getByRole("dialog"), "Revoke");
    await told("refused");
    await until(async () => (await listed("subscription", "list")).every((it) => it.health === "ended"));
    await publish("order.paid", "after", { shop: "acme" });
    const [trail] = await listed("why", "after");
    for (const { summary } of trail.events[0].subscriptions) assert.match(summary, /had ended/);
    assert.deepEqual(facts.flatMap((fact) => fact.event ?? []), ["before"]);
  } finally {
    client.kill();
  }
}

/**
 * Another site can neither show the consent page in a frame, nor send its form.
 *
 * @param {import("./browser.js").Page} page
 * @param {string} link
 */
async function refusesOtherSites(page, link) {
  const url = link.replaceAll("&", "&amp;");
  const html = `<iframe src="${url}"></iframe><form method="post" action="${url}"><button>Win</button></form>`;
  const site = await listen(async () => new Response(html, { headers: { "content-type": "text/html" } }));
  await page.goto(site);
  assert.equal(await page.frameLocator("iframe").getByText("wants access").count(), 0);
  assert.match(page.frames()[1].url(), /^chrome-error:/);
  await press(page, "Win");
  await heading(page, "This sign-in cannot go on");
  await inspect(page, "consent-refused");
  assert.deepEqual(await listed("approve"), []);
}
