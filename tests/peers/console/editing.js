// Editing a trigger, running it now, and what waits. It needs `editing.toml`.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { writeFile } from "node:fs/promises";
import { follow, heading, inspect, menu, press, see, signIn, step } from "./browser.js";
import { listed, MARKUP, newAgent, publish, rouse, until } from "./world.js";

/** @typedef {import("./browser.js").Page} Page */

const termsOf = async (/** @type {string} */ name) => (await listed("trigger", "show", name))[0].terms;

/** @param {import("./browser.js").Browser} browser */
export async function editing(browser) {
  const page = await signIn(browser);
  await create(page);
  await edit(page);
  await inTheFile(page);
  await runNow(page);
  await schedule(page);
  await keyedServer(page);
}

/** @param {Page} page */
async function create(page) {
  step("a filter's choices are offered, and a draft outlasts a reload");
  await page.goto("/new-trigger?event=github.workflow_run.completed");
  await page.getByLabel("Name", { exact: true }).fill("builds");
  await page.getByRole("checkbox", { name: "failure", exact: true }).check();
  await page.getByRole("checkbox", { name: "timed_out" }).check();
  await page.getByLabel("Instructions").fill("Find the cause.");
  await menu(page, "Runs");
  await page.goto("/new-trigger");
  await page.getByRole("button", { name: "Discard the draft" }).waitFor();
  await inspect(page, "new-trigger-draft");
  await press(page, "Create");
  await heading(page, "builds");
  const terms = await termsOf("builds");
  assert.deepEqual([terms.arguments, terms.instructions], [{ conclusion: ["failure", "timed_out"] }, "Find the cause."]);
  await page.goto("/new-trigger");
  assert.equal(await page.getByLabel("Instructions").inputValue(), "");
}

/** @param {Page} page */
async function edit(page) {
  step("an edit shows its difference first, and changes nothing else");
  await rouse("trigger", "add", "thanks", "--event", "order.paid", "--args", '{"shop":7}', "--agent", "clerk", "--set", "retry=[]", "--where", "true");
  await page.goto("/triggers/thanks");
  await follow(page, "Edit");
  await page.getByLabel("Instructions").fill("Discarded.");
  await press(page, "Discard the draft");
  await until(async () => (await page.getByLabel("Instructions").inputValue()).startsWith("Summarize"));
  await page.getByLabel("Instructions").fill(MARKUP);
  await page.getByRole("checkbox", { name: "gone" }).check();
  await page.getByText("More types, or a digest").click();
  await page.getByLabel("Digest at").fill("0 0 29 2 *");
  await page.getByText("Tools and limits").click();
  await page.getByLabel("Only if").fill("");
  await rouse("trigger", "edit", "thanks", "--set", "max_runs=7/m");
  const before = await termsOf("thanks");
  await press(page, "Review");
  await see(page, "What changes", /Until now: Summarize/);
  await inspect(page, "edit-trigger");
  assert.deepEqual(await termsOf("thanks"), before);
  await press(page, "Save");
  await heading(page, "thanks");
  const { batch, ...after } = await termsOf("thanks");
  delete before.where;
  assert.deepEqual(after, { ...before, instructions: MARKUP, deliver: ["gone", "log"] });
  assert.equal(batch.at, "0 0 29 2 *");
}

/** @param {Page} page */
async function inTheFile(page) {
  step("a trigger in the file gets the lines to change");
  await page.goto("/edit-trigger/large-orders");
  await page.getByLabel("shop").fill("acme\nglobex");
  await press(page, "Review");
  await see(page, 'arguments = { shop = ["acme", "globex"] }');
  assert.equal(await page.getByRole("button", { name: "Save" }).count(), 0);
  await inspect(page, "edit-trigger-lines");
}

/** @param {Page} page */
async function runNow(page) {
  step("a digest is closed at once, and its result says when it is tried again");
  await publish("order.paid", "first", { shop: 7 });
  await page.goto("/triggers/thanks");
  await see(page, /Next run in \d+ days/);
  await inspect(page, "trigger-digest");
  await press(page, "Run now");
  await until(async () => (await listed("delivery", "list")).some(({ attempts }) => attempts === 1));
  await page.goto("/runs");
  await see(page, /Next attempt in \d+ min/);
  await inspect(page, "runs-next-attempt");
  const nextAttempt = async () => (await listed("delivery", "list"))[0].retryAt;
  const paused = await nextAttempt();
  await press(page, "Send all now");
  await until(async () => ![paused, null].includes(await nextAttempt()));

  step("a past event gets a real run");
  await page.goto("/triggers/thanks?event=first");
  await press(page, "Test");
  await press(page, "Run it on this event");
  await until(async () => (await listed("run", "list", "--trigger", "thanks", "--state", "succeeded")).length === 2);
}

/** @param {Page} page */
async function schedule(page) {
  step("an agent's schedule is approved, listed as decided, and run at once");
  const agent = await newAgent();
  await agent("subscribe_event", { server: "local", name: "rouse.schedule.tick", arguments: { cron: "0 0 29 2 *" }, agent: "clerk" });
  await menu(page, "Approvals");
  await follow(page, "Add the trigger");
  await see(page, /it ticks at/);
  await inspect(page, "approval-schedule");
  await press(page, "Approve");
  await see(page, "Approved. The trigger");
  await menu(page, "Approvals");
  await page.getByText("Decided requests").click();
  await see(page, "in the console");
  await inspect(page, "approvals-decided");
  await follow(page, "Add the trigger");
  await follow(page, "Open the trigger");
  await press(page, "Run now");
  await until(async () => (await listed("run", "list", "--state", "succeeded")).some(({ trigger }) => trigger.startsWith("rouse-schedule")));
}

/** @param {Page} page */
async function keyedServer(page) {
  step("a server is installed by its address, with its key in a header");
  await writeFile("key.txt", "sesame");
  const server = spawn(process.execPath, [`${import.meta.dirname}/../keyed-server.js`]);
  try {
    const { origin } = JSON.parse(String((await once(server.stdout, "data"))[0]));
    await page.goto("/connections");
    await page.getByText("Install a server by its address").click();
    await page.getByLabel("Name").fill("vault");
    await page.getByLabel("Address").fill(`${origin}/mcp`);
    await page.getByLabel("Header for its key").fill("X-Key: sesame");
    await press(page, "Review");
    await see(page, "Give only the header's name");
    await page.getByLabel("Header for its key").fill("X-Key");
    await press(page, "Review");
    await page.getByLabel("The key for X-Key").fill("sesame");
    await inspect(page, "card-header");
    await press(page, "Approve");
    await see(page, "3 tools");
    assert.ok(!(await rouse("connect", "list", "--json")).includes("sesame"));
  } finally {
    server.kill();
  }
}
