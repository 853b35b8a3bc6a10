// Searching a function's addresses.

import assert from "node:assert/strict";
import { button, eventually, hasFocus, navigation, page, panel, polled, put, shows, visit } from "./browser.mjs";

/** @import {Route} from "playwright-core" */

const found = panel("Ids with state");
const [prefix, filter] = [page.getByLabel("Id starts with"), page.getByLabel("Filter")];

/** @param {string[]} want */
const lists = (want) => eventually(`${want} are listed`, async () => String(await found.getByRole("rowheader").allTextContents()) === String(want));

/** @param {import("playwright-core").Locator} input @param {string[]} want */
const suggests = (input, want) => eventually(`${want} are suggested`, async () =>
  String(await input.evaluate((/** @type {HTMLInputElement} */ { list }) => Array.from(list?.options ?? [], (option) => option.value))) === String(want));

export async function prefixAndFilter() {
  for (const [id, n] of Object.entries({ "a&b=1": 1, "a&c": 2, z: 3 })) await put(`test/found/${encodeURIComponent(id)}/n`, n);
  await visit("#/send/test/found/");
  await page.getByLabel("Id", { exact: true }).fill("a");
  await suggests(page.getByLabel("Id", { exact: true }), ["a&b=1", "a&c"]);

  await visit("#/function/test/found");
  await prefix.fill("a&");
  await suggests(prefix, ["a&b=1", "a&c"]);
  await prefix.press("Enter");
  await lists(["a&b=1", "a&c"]);
  assert(await hasFocus(prefix));
  await filter.fill("n + 1 > 2");
  await filter.press("Enter");
  await lists(["a&c"]);
  await page.goBack();
  await lists(["a&b=1", "a&c"]);
  assert.equal(await filter.inputValue(), "");
  await page.goForward();
  await page.reload();
  await lists(["a&c"]);
  assert.deepEqual([await prefix.inputValue(), await filter.inputValue()], ["a&", "n + 1 > 2"]);

  await filter.fill('id == "😀" && && n');
  await filter.press("Enter");
  await shows(found.getByRole("alert").last(), /column 14/);
  await shows(found.locator("mark"), "&&");
  assert.deepEqual(await filter.evaluate((/** @type {HTMLInputElement} */ input) => [input.selectionStart, input.selectionEnd]), [14, 16]);
}

/** The worker's answers are stood in for, since only a great many addresses make it give empty pages. */
export async function longSearch() {
  /** @type {Route[]} */
  const asked = [];
  /** @type {unknown[]} */
  const dropped = [];
  page.on("requestfailed", (request) => dropped.push(request));
  await page.route(/where=slow/, (route) => void asked.push(route));
  /** @param {number} n */
  const nth = async (n) => {
    await eventually(`request ${n} is made`, async () => asked.length > n);
    return asked[n];
  };
  /** @param {number} n */
  const isDropped = (n) => eventually(`request ${n} is dropped`, async () => dropped.includes(asked[n].request()));
  /** @param {number} n @param {string[]} ids @param {string} next */
  const answer = async (n, ids, next) => (await nth(n)).fulfill({ json: { items: ids.map((id) => ({ id, values: {} })), next } });

  await visit("#/function/test/found?where=slow");
  await answer(0, [], "one");
  await answer(1, ["a"], "two");
  await nth(2);
  await shows(found, /Searching… 1 found so far/);
  await button("Stop").click();
  await isDropped(2);
  await shows(found, /Stopped, with 1 found/);

  await button("Go on").click();
  await nth(3);
  await navigation("Workers").click();
  await isDropped(3);
  await page.goBack();
  await answer(4, ["b"], "");
  await shows(found, /2 matches/);
  await lists(["a", "b"]);
  await polled();
  assert.deepEqual(asked.map((route) => new URL(route.request().url()).searchParams.get("after")), [null, "one", "two", "two", "two"]);
  await page.unrouteAll();
}
