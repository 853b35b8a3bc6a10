// The picture of which functions send to which.

import assert from "node:assert/strict";
import { eventually, navigation, page, panel, setHidden, shows, visit } from "./browser.mjs";

const picture = panel("Picture");

/** The scenes before this one have made the sends. */
export async function realFlow() {
  await navigation("Flow").click();
  await shows(panel("Links").getByRole("row", { name: "shop/customer shop/stock" }).getByRole("cell").last(), "3");
  await shows(panel("Links").getByRole("row", { name: "shop/mail playground/news egress" }).getByRole("cell").last(), "1");
  await shows(panel("Links").getByRole("row", { name: "shop/review shop/review" }).getByRole("cell").last(), "4");
  assert.equal(await picture.locator(".link").count(), 4);
  await picture.getByRole("link", { name: "shop/review" }).click();
  await shows(page.locator(".tiles"), /runs ended a second/);
}

/** The figures are made up, so that the rates are exact: each function sends 5 a second to itself and to two others. */
export async function flowOfManyFunctions() {
  let [count, seconds] = [0, 0];
  await page.route("**/v1/stats", async (route) => {
    const stats = await (await route.fetch()).json();
    const [worker] = stats.workers;
    // Rates are over ten seconds, and so over the last two answers alone.
    seconds += 20;
    stats.time = new Date(seconds * 1000).toISOString();
    stats.module = { functions: ["many/*"], agents: ["many/f0"] };
    worker.functions = Array.from({ length: count }, (_, n) => ({
      function: `many/f${n}`, messages: 3 * seconds, calls: 0, failedCalls: 0, latency: [], inFlight: 0, runs: 0, backlog: 0, oldestWaitSeconds: 0,
      sentTo: [...new Set([n, (n + 1) % count, (n * 7 + 3) % count])].map((to) => ({ target: `many/f${to}`, messages: 5 * seconds })),
    }));
    await route.fulfill({ json: stats });
  });
  await visit("#/flow");
  for (const [functions, least, most] of [[1, 1, 1], [10, 10, 10], [200, 11, 24]]) {
    count = functions;
    await eventually(`${functions} functions are drawn with their rates`, async () => {
      // This saves waiting for the next poll.
      await setHidden(false);
      await page.waitForResponse("**/v1/stats");
      const drawn = await picture.locator(".box").count();
      return drawn >= least && drawn <= most && [...new Set(await picture.locator(".link text").allTextContents())].join() === "5/s";
    });
    const overlaps = await picture.locator(".box rect, .link text").evaluateAll((all) => {
      const places = all.map((element) => element.getBoundingClientRect());
      return places.filter((a) => places.some((b) => a !== b && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom)).length;
    });
    assert.equal(overlaps, 0);
  }
  await shows(picture, /\d+ of 59\d links, around the busiest/);
  await page.getByLabel("Function", { exact: true }).fill("many/f150");
  await page.keyboard.press("Enter");
  await shows(picture, /Only the links of many\/f150/);
  assert.deepEqual(await picture.locator(".title").allTextContents(), ["many/f149", "many/f150", "many/f151", "many/f21", "many/f53"]);

  // The agent has its own rate, and stays out of the total.
  await navigation("Overview").click();
  await shows(panel("Functions").getByRole("row", { name: "many/f0 agent" }).getByRole("cell").first(), "3");
  await shows(page.locator(".tiles .figure").first(), "597");
  await page.unrouteAll({ behavior: "wait" });
}
