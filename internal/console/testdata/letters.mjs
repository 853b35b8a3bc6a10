// Choosing dead letters across pages, and what a bulk action says of those that it could not clear.

import assert from "node:assert/strict";
import { api, button, confirm, dialog, eventually, page, panel, read, send, shows, toast, visit } from "./browser.mjs";

const list = panel("Oldest first");
const header = list.locator("header");

/** @returns {Promise<string[]>} */
const letterIds = async () => (await read("dead-letters")).items.map((/** @type {{id: string}} */ letter) => letter.id);

/** @param {number} row Counts from 1. */
const tick = (row) => list.getByRole("checkbox").nth(row).check();

export async function ticksAcrossPages() {
  for (let n = 0; n < 30; n++) await send("bank/reject", "x", n);
  await eventually("they are dead letters", async () => (await letterIds()).length === 30);
  await send("test/stray", "x", "lost");
  await eventually("another has nowhere to go", async () => (await letterIds()).length === 31);
  const ids = await letterIds();
  await visit("#/dead-letters");
  await shows(header, /31 dead letters/);
  await visit("#/dead-letters/bank/reject");
  await shows(header, /30 dead letters/);

  const before = await header.boundingBox();
  await tick(1);
  await tick(2);
  assert.equal((await header.boundingBox())?.height, before?.height, "a tick moved the rows");
  await button("Next").click();
  await shows(list.locator("tbody .value").first(), "25");
  await tick(1);
  await shows(header, /3 selected, 2 not on this page/);
  await button("Delete selected…").click();
  await shows(dialog, /Delete 3 dead letters\?.*long0.*long1.*long25/);
  await api("DELETE", `dead-letters/${ids[0]}`);
  await confirm("Delete");
  await shows(toast.locator(".warn"), /Deleted 2 dead letters\. 1 was gone already\./);
  assert.deepEqual(await letterIds(), ids.filter((_, n) => ![0, 1, 25].includes(n)));
  await shows(header, /27 dead lettersRetry all/);
}

export async function lettersWithNowhereToGo() {
  await api("POST", "pause/bank/reject");
  await send("test/doomed", "x", "behind");
  await eventually("one is behind that with nowhere to go", async () => (await letterIds()).length === 29);
  await api("POST", "pause/test/doomed");
  await visit("#/dead-letters");
  await button("Next").click();
  await shows(list.locator("tbody"), /nowhere\/f.*test\/doomed/);
  await tick(3);
  await tick(4);
  await button("Retry selected").click();
  await shows(toast.locator(".warn"), /Retried 1 dead letter\. Kept 1 with nowhere to go\./);
  await shows(header, /1 selected/);
  await button("Clear selection").click();
}

export async function toastKeepsOutOfTheWay() {
  await visit("#/");
  await visit("#/dead-letters");
  await list.getByRole("checkbox").first().waitFor();
  await page.evaluate(async () => {
    /** @type {import("../web/ui/messages.js")} */
    const { toast } = await import(`${location.origin}/console/ui/messages.js`);
    toast("bad", "A long error. ".repeat(20));
  });
  for (const width of [400, 1000]) {
    await page.setViewportSize({ width, height: 700 });
    const gap = await list.locator("footer").evaluate((paging) => {
      window.scrollTo(0, document.body.scrollHeight);
      return Number(document.querySelector(".toast")?.getBoundingClientRect().top) - paging.getBoundingClientRect().bottom;
    });
    assert(gap >= 0, `the message covers the paging at a width of ${width}`);
  }
  await visit("#/workers");
  await panel("Members").waitFor();
  assert.equal(await toast.textContent(), "");
}

export async function retryAllThatKeepsSome() {
  await visit("#/dead-letters");
  await button("Retry all…").click();
  await confirm("Retry all");
  await shows(toast.locator(".warn"), /Retried 27 dead letters\. Kept 1 with nowhere to go\./);
}
