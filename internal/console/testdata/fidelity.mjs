// Users' text stays text, and their ids, values and figures come through unchanged.

import assert from "node:assert/strict";
import { api, button, confirm, dialog, navigation, page, panel, send, shows, stateValue, visit } from "./browser.mjs";

export async function hostileText() {
  const markup = `<img src=x onerror=alert(1)><script>alert(2)</script>`;
  /** @param {string} where */
  const staysText = async (where) => {
    await panel(where).getByText(markup).first().waitFor();
    assert.equal(await page.locator("main img, main script, dialog img, dialog script").count(), 0);
    assert.doesNotMatch((await page.locator("body").textContent()) ?? "", /[\x1b\u202e]/);
  };
  await send("bank/note", markup, `${markup} \u202e\x1b[31m`);
  await navigation("Failing").click();
  await staysText("Failing");
  await panel("Failing").getByRole("link").click();
  await shows(page.getByRole("heading", { level: 1 }), markup);
  await staysText("Mailbox");
  await shows(panel("Mailbox").locator(".value"), String.raw`"${markup} \u202e\u001b[31m"`);
  await button("Skip… the first message").click();
  await dialog.waitFor();
  await staysText("Mailbox");
  await confirm("Skip message");
  await navigation("Dead letters").click();
  await staysText("Oldest first");
}

export async function oddIds() {
  /** Each as the console writes it. @type {[string, string][]} */
  const ids = [["", '""'], [".", "."], ["..", ".."], ["a/b?c#d%2F+e", "a/b?c#d%2F+e"], ["x\n\0", String.raw`"x\n\u0000"`], [" 😀\u202e", String.raw`" 😀\u202e"`]];
  for (const [n, [id]] of ids.entries()) await send("bank/account", id, 100 + n);
  for (const [n, [, shown]] of ids.entries()) {
    await visit("#/function/bank/account");
    await panel("Ids with state").getByRole("link", { name: shown, exact: true }).press("Enter");
    await shows(stateValue("balance"), String(100 + n));
  }

  await visit("#/function/bank/account");
  await page.getByLabel("Id starts with").fill(".");
  await page.keyboard.press("Enter");
  await shows(panel("Ids with state").locator("tbody"), /^\.101/);
  await panel("Ids with state").getByRole("link", { name: ".", exact: true }).click();
  await button("Delete… limit").click();
  await confirm("Delete value");
  await button("Purge…").click();
  await shows(dialog, /bank\/account\/\. holds.*2 state values0 waiting messages(at least )?0 timers/);
  await confirm("Purge address");
  await shows(panel("State"), /No state/);
  // A browser turns a path that ends in /. into that of the empty id.
  assert.match(await api("GET", "state/bank/account/"), /"value":100\}.*"limit"/);
}

export async function valuesSurviveEditing() {
  const values = {
    json: String.raw`{"type":"t/T","json":{"z":12345678901234567890,"1":[1.0,-0,1e400,{},[]],"type":"x","value":"\"}"}}`,
    lines: String.raw`{"type":"io.statefun.types/string","value":"\na\r\n\u0000"}`,
    text: String.raw`{"type":"io.statefun.types/string","value":"\n \"5\" "}`,
    zero: `{"type":"io.statefun.types/double","value":-0}`,
    nan: `{"type":"io.statefun.types/float","value":"NaN"}`,
    bytes: `{"type":"t/T","base64":"AP8K"}`,
  };
  for (const [name, value] of Object.entries(values)) await api("PUT", `state/bank/note/values/${name}`, value);
  const before = await api("GET", "state/bank/note/values");
  await visit("#/address/bank/note/values");
  for (const name of Object.keys(values)) {
    await button(`Edit ${name}`).press("Enter");
    // So that what is there afterwards can only have come from the form.
    await api("DELETE", `state/bank/note/values/${name}`);
    await button("Save", dialog).press("Enter");
    await shows(dialog.getByRole("alert"), /has been deleted/);
    await confirm("Save");
  }
  assert.equal(await api("GET", "state/bank/note/values"), before);
  assert(before.includes(values.json));
}

/** Holds the page's JSON scanner to the browser's parser, on seeded random documents. */
export async function jsonAsText() {
  const wrong = await page.evaluate(async () => {
    /** @type {import("../web/lib/json.js")} */
    const { compact, indent, parseKeepingValues } = await import(`${location.origin}/console/lib/json.js`);
    let seed = 1;
    /** @param {number} n */
    const below = (n) => (seed = (seed * 48271) % 2147483647) % n;
    const word = () => ["type", "value", "json", "", "\\", '"', '\\"', "{", "],", ": ", "\n"][below(11)];
    /** @param {number} depth @returns {unknown} */
    const random = (depth) => {
      const members = () => Array.from({ length: below(4) }, () => random(depth - 1));
      const kinds = [word, () => word() + word(), () => below(99) / -8, () => null, members, () => Object.fromEntries(members().map((member) => [word(), member]))];
      return kinds[below(depth > 0 ? 6 : 4)]();
    };
    return Array.from({ length: 2000 }, () => random(4)).find((json) => {
      const [text, name, type] = [JSON.stringify(json), word(), word()];
      /** @param {unknown} content */
      const answer = (content) => JSON.stringify({ values: { [name]: { type, json: content } }, next: type });
      const kept = JSON.stringify(parseKeepingValues(answer(json)));
      return kept !== answer(text) || indent(text) !== JSON.stringify(json, null, 2) || compact(indent(text)) !== text;
    });
  });
  assert.equal(wrong, undefined);
}

export async function arithmetic() {
  const got = await page.evaluate(async () => {
    /** @type {import("../web/lib/figures.js")} */
    const { quantile, workBetween } = await import(`${location.origin}/console/lib/figures.js`);
    /** Each worker has its count of an agent's runs, which make no calls, or -1 if it gives no answer. @param {Record<string, number>} counts */
    const stats = (counts) => /** @type {import("../web/lib/api.js").Stats} */ ({
      workers: Object.entries(counts).map(([address, n]) => ({
        address,
        partitions: [0],
        error: n < 0 ? "no answer" : undefined,
        functions: n < 0 ? [] : [{ function: "f", messages: n, calls: 0, failedCalls: 0, latency: [n], backlog: 0, sentTo: [] }],
      })),
    });
    /** @param {Record<string, number>} before @param {Record<string, number>} after */
    const done = (before, after) => workBetween(stats(before), stats(after)).get("f")?.messages;
    return {
      steady: done({ a: 10, b: 100 }, { a: 15, b: 102 }),
      restarted: done({ a: 10, b: 100 }, { a: 15, b: 3 }),
      answersAgain: done({ a: 10, b: -1 }, { a: 15, b: 900 }),
      joined: done({ a: 10 }, { a: 15, b: 900 }),
      left: done({ a: 10, b: 100 }, { a: 15 }),
      quantiles: [0.25, 0.75, 1].map((share) => quantile([4, 0, 4, 2], share, [1, 2, 4])),
    };
  });
  assert.deepEqual(got, { steady: 7, restarted: 8, answersAgain: 5, joined: 5, left: 5, quantiles: [0.625, 3.75, 4] });
}
