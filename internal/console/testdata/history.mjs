// What has happened to an address, and to an agent's runs.

import assert from "node:assert/strict";
import { api, button, confirm, dialog, eventually, navigation, page, panel, put, read, send, sendAll, setHidden, shows, stateValue, visit } from "./browser.mjs";

const history = panel("History");
const stories = history.locator("details.story");
const notices = page.locator("#page .notice");

/** Finds a customer by a filter, reads why their order failed, repairs it, and watches it finish. */
export async function failedOrder() {
  for (const [id, card] of Object.entries({ c1: "4242", c2: "4000 0069", c3: "4242" })) {
    await put(`shop/customer/${id}/card`, card);
    await sendAll([{ function: "shop/customer", id, type: "shop/Order", json: { item: "tea", total: 40 } }]);
  }
  await eventually("two orders are paid and one has failed", async () =>
    (await read("status")).deadLetters === 1 && (await api("GET", "waiting")).match(/"name":"packed"/g)?.length === 2);

  await navigation("Addresses").click();
  await page.getByRole("link", { name: "shop/customer" }).click();
  await page.getByLabel("Filter").fill('order.status == "unpaid"');
  await page.keyboard.press("Enter");
  const found = panel("Ids with state");
  await shows(found, /1 match,/);
  assert.deepEqual(await found.locator("th, td").allTextContents(), ["Id", "card", "order", "c2", '"4000 0069"', 'item: "tea" total: 40 status: "unpaid" ']);
  await found.getByRole("link", { name: "c2" }).click();

  const story = stories.first();
  await shows(story.locator("summary").first(), /^dead letter shop\/Order the card 4000 0069 has expired/);
  await shows(story, /Received from outside.*set order.*called shop\/stock\/tea 1.*Waited for the reply from shop\/stock\/tea.*Failed the card 4000 0069 has expired.*Dead letter/);

  await button("Edit card").click();
  await dialog.getByLabel("Value").fill("4242");
  await confirm("Save");
  await shows(history, /operator set card to "4242"/);
  await button("Retry message").click();
  await shows(story, /^waiting .*retried the dead letter.*Step charge gave "receipt 7".*Waiting for the signal packed or a timer/);
  assert.equal(await button("Retry message").count(), 0);

  await api("POST", "signal/shop/customer/c2/packed", "box 9");
  await shows(story, /^finished .*Waited for the signal packed.*Resumed by the signal packed gave "box 9".*sent to shop\/mail\/c2/);
  await shows(stateValue("order"), /"status":"shipped"/);
  await shows(panel("Stream"), /1Your order is unpaid2Your order is paid3Your order is shipped$/);
  assert.equal((await read("status")).deadLetters, 0);

  const [wait, resumed] = (await read("history/shop/customer/c2")).items.filter((/** @type {{waits?: {name: string}[]}} */ entry) => entry.waits?.[0].name === "packed");
  const seconds = (Date.parse(resumed.time) - Date.parse(wait.time)) / 1000;
  const took = await page.evaluate(async (seconds) => (await import(`${location.origin}/console/lib/format.js`)).duration(seconds), seconds);
  await shows(story.getByRole("listitem").filter({ hasText: "Waited for the signal" }).locator(".took"), took);
}

/** Goes on from the order above. */
export async function followingASend() {
  await shows(panel("Timers").locator("tbody"), /this addressshop\/mail\/c2/);
  await history.locator(".phrase", { hasText: /^called/ }).getByRole("link").click();
  await shows(history, /Show all messages.*finished.*Received from a function’s call.*set sold/);
  assert.equal(await stories.count(), 1);
  await history.getByRole("link", { name: "Show all messages" }).click();
  await stories.nth(2).waitFor();
  const [{ message }] = (await read("history/shop/stock/tea")).items;
  await history.getByLabel("Only this message").fill(message);
  await page.keyboard.press("Enter");
  await shows(history, /Show all messages.*set sold/);
  assert.deepEqual(await stories.locator(".story-end a").allTextContents(), [message]);

  await visit("#/address/shop/customer/c2");
  await history.locator(".phrase", { hasText: /^sent to/ }).getByRole("link").click();
  await shows(history, /This message is not in the history.*without a step, a wait or a failure.*all: true/);
  await shows(panel("Timers").locator("tbody"), /shop\/customer\/c2this address.*How was it/);

  await page.route(/v1\/timers\/(?!.*own=true)/, (route) => route.fulfill({ status: 503 }));
  await shows(panel("Timers"), /other addresses have set for this one are left out.*It has set no timer/);
  await page.route("**/v1/history/**", (route) => route.fulfill({ status: 500 }));
  await shows(history, /The history could not be read/);
  await shows(page.locator("#connection"), "Live");
  await page.unrouteAll({ behavior: "wait" });
}

export async function onlyAHistory() {
  await visit("#/address/shop/customer/gone");
  await shows(notices, /Nothing is stored/);
  await shows(history, /The history is empty.*took a step, waited, ran as an agent or failed.*24 hours/);
  await put("shop/customer/gone/card", "1");
  await api("DELETE", "state/shop/customer/gone/card");
  await shows(history, /operator deleted card.*operator set card/);
  await shows(panel("State"), /No state/);
  assert.equal(await notices.count(), 0);

  await history.getByLabel("Kind of entry").selectOption("Steps");
  await shows(history, /No entry of this kind/);
  assert.match(page.url(), /gone\?kind=step$/);
  await button("Purge…").click();
  await confirm("Purge address");
  await shows(notices, /Nothing is stored/);
}

export async function olderEntries() {
  /** @param {number} from @param {number} to */
  const sell = async (from, to) => {
    await sendAll(Array.from({ length: to - from }, (_, n) => ({ function: "shop/stock", id: "socks", type: "io.statefun.types/long", value: from + n })));
    await eventually("all are applied", async () => (await read("mailbox/shop/stock/socks")).backlog === 0);
  };
  const listed = async () => (await history.locator(".gist > bdi").allTextContents()).map(Number);
  /** @param {number} length */
  const countdown = (length) => Array.from({ length }, (_, n) => length - 1 - n);

  await sell(0, 120);
  await visit("#/address/shop/stock/socks?kind=received");
  await shows(history.locator("footer"), /^100 entries/);
  await button("Load older").click();
  await stories.nth(119).waitFor();
  await sell(120, 123);
  await stories.nth(122).waitFor();
  assert.deepEqual(await listed(), countdown(123));

  // More than a page at once would leave a gap, so the list stays as it is.
  await setHidden(true);
  await sell(123, 230);
  await setHidden(false);
  await shows(history, /Not taking in new entries/);
  assert.deepEqual(await listed(), countdown(123));
  await history.getByLabel("Live history").check();
  await shows(history.locator(".gist > bdi").first(), "229");
  assert.deepEqual(await listed(), countdown(230).slice(0, 100));
}

export async function finishedRuns() {
  for (const text of ["fine", "spam", "unsure"]) await send("shop/review", "r", text);
  await eventually("the third run waits", async () => /verdict/.test((await read("mailbox/shop/review/r")).waitingFor));
  await visit("#/address/shop/review/r");
  await shows(panel("Run"), /1 of 2 tasks committed/);
  await shows(stories.first(), /Waiting for task 1 the signal verdict/);
  await api("POST", "signal/shop/review/r/verdict", "fine");
  await shows(panel("Run").locator("header"), /^Runfinished /);
  assert.deepEqual(await panel("Run").locator("tbody .badge").allTextContents(), ["committed", "committed"]);

  await send("shop/review", "r", "unsure");
  await shows(panel("Run"), /1 of 2 tasks committed/);
  await api("POST", "cancel/shop/review/r");
  const runs = panel("Finished runs").locator("details.story");
  await runs.nth(3).waitFor();
  const badges = await runs.locator("summary .badge").evaluateAll((all) => all.map((badge) => `${badge.textContent} ${badge.classList[1]}`));
  assert.deepEqual(badges, ["cancelled warn", "finished good", "failed bad", "finished good"]);
  await runs.nth(2).locator("summary").click();
  await shows(runs.nth(2).locator("tbody"), /^0shop\/read.*committed.*1shop\/judge.*failed.*this is spam/);
}

export async function repeatedFailures() {
  await send("test/failing", "f", "x");
  await visit("#/address/test/failing/f");
  await shows(stories, /^failing .*Received.*Failed (at least )?\d+ times in a row.*answered 500/);
  assert.equal(await stories.getByRole("listitem").count(), 2);
  await api("POST", "skip/test/failing/f");
  await shows(stories, /^dead letter .*Operator skipped the message/);
}
