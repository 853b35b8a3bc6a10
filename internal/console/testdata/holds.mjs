// Holds are seen from every page, and released only after their effect has been shown.

import assert from "node:assert/strict";
import { api, button, confirm, dialog, navigation, page, panel, read, shows, stateValue, toast, visit, worker } from "./browser.mjs";

const banner = page.locator("#holds");

/** @param {RegExp} want */
async function everyPageShows(want) {
  for (const fragment of ["#/", "#/addresses", "#/function/bank/account", "#/waiting", "#/failing", "#/dead-letters", "#/workers", "#/send", "#/holds", "#/nowhere"]) {
    await visit(fragment);
    await shows(banner, want);
  }
}

/** The store is a copy, in which a deposit of 7 waits for ada, who has 5. */
export async function restoredCopy() {
  const [hold] = (await read("holds")).items;
  await everyPageShows(/^On hold: /);

  await visit("#/send/bank/account/ada");
  await page.getByLabel("Type").fill("long");
  await page.getByLabel("Value").fill("100");
  await button("Call and wait").click();
  await shows(panel("Outcome"), new RegExp(`^Outcomefailed.*${hold.id}.*See the hold$`));

  await visit("#/address/bank/account/ada");
  await button("Resume").click();
  await shows(toast, /Resumed/);
  await shows(stateValue("balance"), "5");

  await banner.getByRole("link").click();
  const card = page.locator("#page .panel");
  await shows(card, /restored/);
  for (const text of [hold.id, hold.reason, hold.choices[0].effect]) assert((await card.textContent())?.includes(text), text);
  assert.equal(await card.locator("time").getAttribute("datetime"), hold.since);
  await button("go-live…").click();
  assert((await dialog.textContent())?.includes(hold.choices[0].effect));
  // The focus starts on the way out.
  await page.keyboard.press("Enter");
  await dialog.waitFor({ state: "detached" });
  assert.equal((await read("status")).holds, 1);

  await button("go-live…").click();
  await confirm("Release with go-live");
  await shows(page.locator("#page"), /Nothing is held/);
  await shows(banner, "");
  await visit("#/address/bank/account/ada");
  await shows(stateValue("balance"), "12");
}

/** Redis has lost keys of the partitions 0 to 11 of 16. Each of the accounts 0 to 63 had a balance of 1. */
export async function heldPartitions() {
  await everyPageShows(/^On hold: partitions 0–11.*The totals leave out held partitions/);
  await shows(navigation("Holds"), /12/);

  const statuses = await Promise.all(Array.from({ length: 64 }, async (_, id) => (await fetch(`${worker}/v1/state/bank/account/${id}`)).status));
  await visit(`#/address/bank/account/${statuses.indexOf(503)}`);
  await shows(page.locator("#trouble"), /It needs partition \d+, which is on hold/);
  await shows(page.locator("#connection"), "Partly held");
  await visit(`#/address/bank/account/${statuses.indexOf(200)}`);
  await shows(stateValue("balance"), "1");
  await shows(page.locator("#trouble"), "");
  await visit("#/workers");
  await shows(panel("Partitions"), /12 on hold.*11: held12: 127/);

  await navigation("Holds").click();
  await panel("Partitions 0–11").getByText("Each hold").click();
  assert.equal(await page.locator("#page .panel").count(), 1);
  await button("accept-loss… for partition 3").click();
  await confirm("Release with accept-loss");
  await shows(banner, /partitions 0–2, 4–11/);

  await button("accept-loss for all 11…").click();
  await shows(dialog, /^Release partitions 0–2, 4–11\?/);
  const { id } = (await read("holds")).items.find((/** @type {{subject: string}} */ hold) => hold.subject === "partition 0");
  await api("POST", `holds/${id}/release`, JSON.stringify({ choice: "accept-loss" }));
  await confirm("Release with accept-loss");
  await shows(toast, /^Released partitions 1–2, 4–11 with accept-loss\. The hold on partition 0 had ended already/);
  await shows(banner, "");
  await visit("#/dead-letters");
  await shows(panel("Oldest first"), /No dead letters/);
}

/** An ingress has lost its first record to retention. For its second, ada's function writes to a topic that is not there. */
export async function stuckConnectors() {
  await visit("#/holds");
  await shows(banner, /^On hold: bank\/in orders\/0/);
  await button("earliest…").click();
  await confirm("Release with earliest");
  await shows(page.locator("#page"), /Nothing is held/);

  await visit("#/failing");
  await shows(panel("Failing"), /bank\/out from bank\/receipt\/ada.*the topic misspelt does not exist/);
  await panel("Failing").getByRole("link").click();
  await shows(panel("Mailbox"), /1 waiting.*bank\/receipt\/ada/);
  assert.equal((await button("Pause").count()) + (await panel("State").count()), 0);
  await button("Skip… the first message").click();
  await confirm("Skip message");
  await shows(panel("Mailbox"), /No message is waiting/);
  await visit("#/dead-letters");
  await shows(panel("Oldest first"), /skipped by an operator/);
}

/** The place for backups has one of another store. */
export async function heldBackups() {
  await visit("#/");
  await shows(page.locator("#page"), /No backup yet in \/.*Backups have a problem.*another store's/);
  await banner.getByRole("link").click();
  await button("take-over…").click();
  await confirm("Release with take-over");
  await visit("#/");
  await shows(page.locator("#page"), /The newest backup is [^,]+ old, in \/(?!.*Backups have a problem)/);
}
