// What the incident leaves out of each page.

import assert from "node:assert/strict";
import { api, button, confirm, dialog, eventually, hasFocus, navigation, page, panel, polled, send, shows, stateValue, visit } from "./browser.mjs";

export async function overview() {
  await visit("#/function/bank/account");
  await button("Pause function").click();
  await confirm("Pause function");
  await button("Resume function").waitFor();
  for (const id of ["a", "b", "c"]) await send("bank/account", id, 1);

  await navigation("Overview").click();
  await shows(panel("Functions").getByRole("row", { name: "bank/account" }).getByRole("cell").nth(5), "3");
  const spoken = panel("Backlog").locator("[aria-live]");
  await eventually("the chart reads out the backlog", async () => {
    await panel("Backlog").getByRole("application").press("End");
    return /^\d\d:\d\d:\d\d: bank\/account 3$/.test((await spoken.textContent()) ?? "");
  });

  await navigation("Failing").click();
  await button("Resume function bank/account").click();
  await shows(panel("Paused"), /Nothing is paused/);
  await navigation("Workers").click();
  await shows(panel("Members"), /1 worker.*serving0–3/);
  await shows(panel("Partitions"), /All 4 have an owner.*3: 127/);
}

export async function deadLetters() {
  for (let n = 0; n < 27; n++) await send("bank/reject", "x", n);
  await send("test/doomed", "x", "stays");
  await shows(navigation("Dead letters"), /28/);
  await navigation("Dead letters").click();
  const [list, filter] = [panel("Oldest first"), page.getByLabel("Function or egress")];
  const values = list.locator("tbody .value");

  await filter.fill("bank/");
  await list.getByRole("checkbox").nth(1).check();
  await filter.press("End");
  await polled();
  assert(await hasFocus(filter), "polling took the focus from a field");
  await shows(list.locator("header"), /1 selected/);
  await page.keyboard.type("reject\n");
  await page.waitForURL(/bank\/reject$/);
  await button("Next").click();
  await shows(list.locator("footer"), /Page 2/);
  await shows(values.first(), "25");
  assert.deepEqual(await values.allTextContents(), ["25", "26"]);

  await list.getByLabel("Select all on this page").check();
  await button("Delete selected…").click();
  await shows(dialog, /Delete 2 dead letters\?.*long25.*long26/);
  await confirm("Delete");
  await shows(values.first(), "0");

  const [oldest] = JSON.parse(await api("GET", "dead-letters")).items;
  await button("Retry all…").click();
  await confirm("Retry all");
  assert(!(await api("GET", "dead-letters")).includes(oldest.id));
  await eventually("they are all back", async () => JSON.parse(await api("GET", "status")).deadLetters === 26);
  await button("Delete all…").click();
  await shows(dialog, /removes 25 dead letters for bank\/reject/);
  await confirm("Delete all");
  await shows(list, /None for this function/);
  assert.match(await api("GET", "dead-letters"), /^\{"items":\[\{[^}]*"target":"test\/doomed\/x"[^}]*\}\}\]/);
}

export async function agentRun() {
  await send("bank/audit", "q4", "begin");
  await navigation("Addresses").click();
  await page.getByLabel("Function", { exact: true }).fill("bank/audit");
  await page.getByLabel("Id").fill("q4");
  await page.keyboard.press("Enter");
  const run = panel("Run");
  await shows(run, /2 of 3 tasks committed.*0bank\/plan.*committed.*1bank\/check.*committed.*2bank\/check.*the ledger is locked/);
  assert.equal(await run.locator(".track i").count(), 3);
  await button("Cancel run…").click();
  await confirm("Cancel run");
  await shows(run, /^Runcancelled .*cancelled by an operator/);
  assert.deepEqual(await run.locator("tbody .badge").allTextContents(), ["committed", "committed", "cancelled"]);
  await shows(panel("Mailbox"), /No message is waiting/);
  await shows(stateValue("deposits"), "2");
}

export async function sendAndCall() {
  await visit("#/address/bank/note/n");
  await button("Pause").click();
  await button("Resume").waitFor();
  await page.getByRole("link", { name: "Send a message" }).click();
  const outcome = panel("Outcome");
  await page.getByLabel("Value").fill("héllo ☃");
  await page.getByLabel("Timeout").fill("2s");
  await button("Call and wait").click();
  await shows(outcome, /no reply yet/);
  await api("POST", "resume/bank/note/n");
  await eventually("the call is answered", async () => JSON.parse(await api("GET", "mailbox/bank/note/n")).backlog === 0);
  await button("Keep waiting").click();
  await shows(outcome, /replied.*héllo ☃$/);

  await page.getByLabel("Delay").fill("soon");
  await button("Send").click();
  await shows(outcome, /failed.*"soon" is not a duration/);
  await page.getByLabel("Delay").fill("3h");
  await button("Send").click();
  await shows(outcome, /accepted/);
  await outcome.getByRole("link").click();
  await shows(panel("Timers"), /in (3 h|2 h 5\d min).*"héllo ☃"/);
}

export async function hiddenTab() {
  // A headless browser never hides a page, so the page is told that it is hidden.
  const requests = await page.evaluate(async () => {
    const fetch = window.fetch;
    let requests = 0;
    window.fetch = (...parameters) => (requests++, fetch(...parameters));
    /** @param {boolean} value */
    const hide = (value) => {
      Object.defineProperty(document, "hidden", { value, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"));
    };
    hide(true);
    await new Promise((resolve) => setTimeout(resolve, 5000));
    const hidden = requests;
    hide(false);
    await new Promise((resolve) => setTimeout(resolve));
    window.fetch = fetch;
    return { hidden, resumed: requests > hidden };
  });
  assert.deepEqual(requests, { hidden: 0, resumed: true });
}
