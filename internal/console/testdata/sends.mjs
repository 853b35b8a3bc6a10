// A message applies once, whatever becomes of the worker's answers.

import assert from "node:assert/strict";
import { button, eventually, page, panel, read, shows, visit } from "./browser.mjs";

/** @import {Route} from "playwright-core" */

const outcome = panel("Outcome");

/** @param {string} id @param {number} want */
async function hasDeposits(id, want) {
  await eventually("the mailbox is empty", async () => (await read(`mailbox/bank/account/${id}`)).backlog === 0);
  assert.equal((await read(`state/bank/account/${id}`)).values.deposits.value, want);
}

/** @param {string} id */
async function fillDeposit(id) {
  await visit(`#/send/bank/account/${id}`);
  await page.getByLabel("Type").fill("long");
  await page.getByLabel("Value").fill("1");
}

/** Moves the page's calendar clock. @param {number} millis */
function timePasses(millis) {
  return page.evaluate((millis) => {
    const { now } = Date;
    Date.now = () => now() + millis;
  }, millis);
}

/** Lets the worker have each request, and then gives the page the next of the failures. @param {string} pattern @param {((route: Route) => Promise<void>)[]} failures */
function spoilAnswers(pattern, failures) {
  const left = [...failures];
  return page.route(pattern, async (route) => {
    const [response, fail] = [await route.fetch(), left.shift()];
    await (fail ? fail(route) : route.fulfill({ response }));
  });
}

/** @param {Route} route */
const broken = (route) => route.abort("connectionreset");

/** @param {Route} route */
const proxyTimeout = (route) => route.fulfill({ status: 504, contentType: "text/html", body: "Gateway Timeout" });

/** @param {number} status @param {object} [more] */
const refused = (status, more) => (/** @type {Route} */ route) =>
  route.fulfill({ status, contentType: "application/problem+json", body: JSON.stringify({ detail: "not now", ...more }) });

export async function lostAnswers() {
  await fillDeposit("lost");
  await spoilAnswers("**/v1/send/**", [broken, refused(503, { uncertain: true }), proxyTimeout]);
  await button("Send").click();
  await shows(outcome, /accepted|failed/);
  assert.match((await outcome.textContent()) ?? "", /The message is stored/);
  await hasDeposits("lost", 1);
  // The same message, sent again on purpose, is another one.
  const answer = page.waitForResponse("**/v1/send/**");
  await button("Send").click();
  assert.equal((await answer).request().headers()["statefun-key-retention"], "brief");
  await hasDeposits("lost", 2);

  await visit("#/send/test/echo/lost");
  await page.getByLabel("Value").fill("once");
  await spoilAnswers("**/v1/call/**", [broken]);
  await button("Call and wait").click();
  await shows(outcome, /replied.*once$/);
  assert.equal((await read("state/test/echo/lost")).values.count.value, 1);
  await page.unrouteAll({ behavior: "wait" });
}

export async function uncertainSend() {
  await fillDeposit("unsure");
  const tooLate = async (/** @type {Route} */ route) => {
    await timePasses(31_000);
    await broken(route);
  };
  // A refusal of a later attempt says nothing of an earlier one.
  await spoilAnswers("**/v1/send/**", [tooLate, refused(429)]);
  await button("Send").click();
  await shows(outcome, /uncertain|failed/);
  assert.match((await outcome.textContent()) ?? "", /may have been accepted.*does not answer/);
  await button("Repeat").click();
  await shows(outcome, /may have been accepted.*Not now/);
  await visit("#/");
  await fillDeposit("unsure");
  await button("Send").click();
  await shows(outcome, /The message is stored/);
  await hasDeposits("unsure", 1);

  await spoilAnswers("**/v1/send/**", [tooLate]);
  await button("Send").click();
  await shows(outcome, /uncertain/);
  await timePasses(5 * 60_000);
  await button("Repeat").click();
  await shows(outcome, /not repeated.*no longer keeps its key/);
  await hasDeposits("unsure", 2);
  await page.unrouteAll({ behavior: "wait" });
  await page.reload();
}
