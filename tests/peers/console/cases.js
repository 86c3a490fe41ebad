// A case as a conversation: its events, the agent's calls and answers, and the owner's replies.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { follow, heading, inspect, menu, press, see, signIn, step } from "./browser.js";
import { MARKUP, publish } from "./world.js";

/** @param {string} text */
const askFor = (text) => publish("ticket.changed", text.slice(0, 4), { ticket: "T-1", calls: [{ name: "notes_add_note", arguments: { text } }] });

/** @param {import("./browser.js").Browser} browser */
export async function cases(browser) {
  const page = await signIn(browser);
  await menu(page, "Cases");
  await see(page, "No cases yet");

  step("a call waits, and is approved with all of its arguments in view");
  const note = `Send ${MARKUP}\u200d ${"and more ".repeat(300)}to the end`;
  await askFor(note);
  await see(page, "Asking");
  await inspect(page, "cases");
  await follow(page, "T-1");
  await follow(page, "Decide");
  await heading(page, "Call notes/add_note");
  await see(page, "to the end", "u{200d}");
  await inspect(page, "call");
  await press(page, "Approve");
  await see(page, "Approved, and made.");
  assert.equal(readFileSync("notes.txt", "utf8"), `${note}\n`);

  step("another is denied, with a reason");
  await askFor("More of it");
  await menu(page, "Approvals");
  await follow(page, "Call notes/add_note");
  await page.getByLabel("Reason for a denial").fill("One is enough.");
  await press(page, "Deny");
  await see(page, "Denied. The call was not made. The reason: One is enough.");

  step("the owner replies, and the agent answers");
  await follow(page, "case_");
  await heading(page, "T-1");
  await see(page, "was denied");
  await page.getByLabel("Reply").fill(`Thank you. ${MARKUP}`);
  await press(page, "Send");
  await page.locator("li.owner + li.agent pre").waitFor();
  assert.equal(await page.locator("li.owner pre").innerText(), `Thank you. ${MARKUP}`);
  assert.equal(await page.getByLabel("Reply").inputValue(), "");
  await inspect(page, "case");

  step("a closed case takes no reply");
  await press(page, "Close the case");
  await press(page.getByRole("dialog"), "Close the case");
  await see(page, "This case is closed, since the owner closed it.");
  assert.equal(await page.getByLabel("Reply").count(), 0);
}
