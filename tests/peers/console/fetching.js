// Trying a first trigger on a build that failed before Rouse began. It needs the GitHub source `ci`.

import assert from "node:assert/strict";
import { heading, press, see, signIn, step } from "./browser.js";
import { listed, rouse, until } from "./world.js";

const FETCH = "Test on the latest from GitHub";

/** @param {import("./browser.js").Browser} browser */
export async function fetching(browser) {
  const page = await signIn(browser);
  const add = (/** @type {string} */ name, /** @type {string} */ conclusion) =>
    rouse("trigger", "add", name, "--event", "ci.workflow_run.completed", "--args", JSON.stringify({ conclusion }), "--agent", "clerk");

  step("only a trigger on a source with a token offers to fetch");
  await page.goto("/triggers/large-orders");
  await heading(page, "large-orders");
  assert.equal(await page.getByRole("button", { name: FETCH }).count(), 0);

  step("it says so if none of the latest events matches");
  await add("slow", "timed_out");
  await page.goto("/triggers/slow");
  await press(page, FETCH);
  await see(page, /none of the latest/i);

  step("the latest failed build is tested, and then gets a real run");
  await add("builds", "failure");
  await page.goto("/triggers/builds");
  await press(page, FETCH);
  await see(page, "workflow_run.completed-1-1", "What the agent would read");
  assert.deepEqual(await listed("run", "list"), []);
  await press(page, "Run it on this event");
  await until(async () => (await listed("run", "list", "--state", "succeeded")).some(({ eventId }) => eventId === "workflow_run.completed-1-1"));
  assert.deepEqual(await listed("why"), []);
}
