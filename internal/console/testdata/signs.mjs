// Badges, headings and figures say what is so, and say it in time.

import assert from "node:assert/strict";
import { api, button, dialog, freezing, navigation, page, panel, send, shows, visit } from "./browser.mjs";

export async function pausedBadges() {
  await api("POST", "pause/bank/account");
  await api("POST", "pause/bank/plan");
  await visit("#/");
  /** @param {string} name */
  const badges = (name) => panel("Functions").getByRole("row", { name }).locator(".badge.warn");
  await shows(badges("bank/account"), "paused");
  await shows(badges("bank/audit"), "action paused");
  await navigation("Addresses").click();
  await shows(page.getByRole("link", { name: "bank/account" }), "bank/accountpaused");
  await api("POST", "resume/bank/account");
  await api("POST", "resume/bank/plan");
  await shows(page.getByRole("link", { name: "bank/account" }), "bank/account");
}

export async function outage() {
  await send("down/f", "a", "healthy");
  await send("bank/note", "bad", "<fails");
  await visit("#/address/down/f/a");
  await shows(page.locator("#page .notice.bad"), /^The function’s endpoint is unavailable.*No message is suspected/);
  await button("Skip… the first message").click();
  await shows(dialog, /this message is not suspected/);
  await visit("#/address/bank/note/bad");
  await shows(page.locator("#page .notice.bad"), /^The first message keeps failing/);
  await navigation("Failing").click();
  await shows(panel("Failing").getByRole("row", { name: "down/f/a" }), /endpoint unavailable/);
  assert.equal(await panel("Failing").locator(".badge").count(), 1);
}

export async function durations() {
  await send("bank/note", "timer", "x", "2h28m");
  await visit("#/address/bank/note/timer");
  await shows(panel("Timers"), /in 2 h \d+ min/);
  const got = await page.evaluate(async () => {
    /** @type {import("../web/lib/format.js")} */
    const { duration } = await import(`${location.origin}/console/lib/format.js`);
    return [90, 150, 599.9, 3580, 8880, 10_790, 172_790, 212_400].map(duration);
  });
  assert.deepEqual(got, ["90 s", "2 min 30 s", "10 min", "1 h", "2 h 28 min", "3 h", "2 days", "2 days 11 h"]);
}

/** In a failover the status waits for the lost worker's partitions, while the stats already tell of the loss. */
export async function failoverShowsWhileTheStatusWaits() {
  await visit("#/workers");
  await shows(panel("Members"), /serving/);
  // So that the page cannot get on by giving the status up.
  await page.evaluate(() => void (AbortSignal.timeout = () => new AbortController().signal));
  await freezing("**/v1/status", async () => {
    await shows(page.locator("#trouble"), /slow to answer/);
    await page.route("**/v1/stats", async (route) => {
      const json = JSON.parse(await api("GET", "stats"));
      json.workers[0].error = "it has stopped";
      await route.fulfill({ json });
    });
    await shows(panel("Members"), /no answer/);
  });
  await page.reload();

  const waits = await page.evaluate(async () => {
    /** @type {import("../web/lib/poll.js")} */
    const { waitAfter } = await import(`${location.origin}/console/lib/poll.js`);
    return { afterOneSlowAnswer: waitAfter(7000, 10), afterTwo: waitAfter(7000, 3000), longest: waitAfter(19_000, 19_000) };
  });
  assert.deepEqual(waits, { afterOneSlowAnswer: 2000, afterTwo: 6000, longest: 15_000 });
}
