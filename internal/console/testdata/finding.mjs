// Finding a function or an address, and finding the way back.

import assert from "node:assert/strict";
import { api, button, eventually, navigation, page, panel, read, send, sendAll, shows, stateValue, visit } from "./browser.mjs";

const notices = page.locator("#page .notice");

export async function functionsAfterARestart() {
  assert.doesNotMatch(await api("GET", "stats"), /bank\/account/);
  await visit("#/");
  await panel("Functions").getByRole("link", { name: "bank/account" }).waitFor();
  await navigation("Addresses").click();
  await panel("Browse by function").getByRole("link", { name: "bank/account" }).click();
  await panel("Ids with state").getByRole("link", { name: "ada" }).click();
  await shows(stateValue("balance"), "5");
  assert.equal(await notices.count(), 0);
  assert.equal(await button("Purge…").count(), 1);
}

export async function misses() {
  /** @type {[string, RegExp][]} */
  const cases = [
    ["bank/account/Ada", /Nothing is stored at this address.*Ids must match exactly/],
    ["bank/acount/ada", /Nothing is stored at this address.*check its spelling/],
    ["bnak/account/ada", /The module has no such function/],
  ];
  for (const [address, want] of cases) {
    await visit(`#/address/${address}`);
    await shows(notices, want);
    assert.equal(await button("Purge…").count(), 0, address);
  }
  assert.deepEqual(await page.locator("#page .button").allTextContents(), []);
  await visit("#/function/bnak/account");
  await shows(page.locator(".title"), /not in the module/);
  await shows(notices, /The module has no such function/);

  await send("bank/account", "later", 1, "1h");
  await visit("#/address/bank/account/later");
  await button("Purge…").waitFor();
}

export async function backToAPageOfAList() {
  const ids = Array.from({ length: 52 }, (_, n) => String(100 + n));
  await sendAll(ids.map((id) => ({ function: "test/many", id, type: "t/T", json: 1 })));
  await eventually("all have state", async () => (await read("state/test/many")).items.length === ids.length);
  await visit("#/function/test/many");
  const list = panel("Ids with state");
  await button("Next").click();
  await list.getByRole("link", { name: "151" }).click();
  await shows(stateValue("count"), "1");
  await page.goBack();
  await shows(page.getByRole("heading", { level: 1 }), "test/many");
  await send("test/many", "152", 1);
  await shows(list, /150115111521Page 2/);

  // A link begins at the first page.
  await navigation("Addresses").click();
  await page.getByRole("link", { name: "test/many" }).click();
  await shows(list, /10011011.*Page 1/);

  await navigation("Dead letters").click();
  const filter = page.getByLabel("Function or egress");
  await filter.fill("test/many");
  await filter.press("Enter");
  await shows(panel("Oldest first"), /None for this function/);
  await page.goBack();
  await shows(panel("Oldest first"), /No dead letters/);
  assert.equal(await filter.inputValue(), "");
}

export async function backToAReply() {
  await api("POST", "pause/bank/note/back");
  await visit("#/send/bank/note/back");
  await page.getByLabel("Value").fill("remember me");
  await page.getByLabel("Timeout").fill("10m");
  await button("Call and wait").click();
  await panel("Outcome").getByRole("link").click();
  // The reply comes while another page is open.
  await button("Resume").click();
  await shows(panel("Mailbox"), /No message is waiting/);
  await page.goBack();
  await shows(panel("Outcome"), /replied.*remember me$/);
  assert.equal(await page.getByLabel("Value").inputValue(), "remember me");
}
