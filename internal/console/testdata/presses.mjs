// No button acts twice, or in the place of another.

import assert from "node:assert/strict";
import { api, button, eventually, page, panel, polled, read, send, setPace, shows, toast, visit } from "./browser.mjs";

/** @import {Locator} from "playwright-core" */

/** @param {Locator} element */
async function centerOf(element) {
  await element.scrollIntoViewIfNeeded();
  const box = await element.boundingBox();
  assert(box);
  return { x: box.x + box.width / 2, y: box.y + box.height / 2 };
}

/** The page has answered the first click before the second comes, as it does with a quick worker. @param {Locator} element @param {() => Promise<unknown>} answered */
async function doubleClick(element, answered) {
  const { x, y } = await centerOf(element);
  await page.mouse.click(x, y);
  await answered();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
}

/** Returns the paths of the requests for a change that the page made during the work. @param {() => Promise<unknown>} work */
async function changesDuring(work) {
  /** @type {string[]} */
  const paths = [];
  /** @param {import("playwright-core").Request} request */
  const note = (request) => request.method() === "GET" || paths.push(new URL(request.url()).pathname);
  page.on("request", note);
  await work();
  await page.waitForRequest("**/v1/stats");
  page.off("request", note);
  return paths;
}

/** Opens the list of pauses with no memory of earlier pages, and returns their targets once the page is whole. @returns {Promise<string[]>} */
async function openPauses() {
  await visit("#/failing");
  await page.reload();
  await shows(page.locator("#page"), /Nothing is failing.*Resume/);
  return (await read("paused")).items.map((/** @type {{target: string}} */ item) => item.target);
}

export async function doubleClicks() {
  await visit("#/address/bank/note/p1");
  assert.deepEqual(await changesDuring(() => doubleClick(button("Pause"), () => idle(button("Resume")))), ["/v1/pause/bank/note/p1"]);

  await api("POST", "pause/bank/note/p2");
  const [first, second] = await openPauses();
  const gone = () => button(`Resume ${first}`).waitFor({ state: "detached" });
  assert.deepEqual(await changesDuring(() => doubleClick(button(`Resume ${first}`), gone)), [`/v1/resume/${first}`]);
  await api("POST", `resume/${second}`);

  for (const n of [1, 2]) await send("test/doomed", "twice", n);
  await visit("#/dead-letters/test/doomed");
  const retries = button(/^Retry the dead letter/);
  await eventually("both are listed", async () => (await retries.count()) === 2);
  // The letter that is retried must not come back and take the place of the other.
  await api("POST", "pause/test/doomed/twice");
  const moved = () => eventually("one is left", async () => (await retries.count()) === 1);
  assert.equal((await changesDuring(() => doubleClick(retries.first(), moved))).length, 1);
  await api("POST", "purge/test/doomed/twice");
  await api("POST", "resume/test/doomed/twice");
  await api("DELETE", "dead-letters?function=test/doomed");

  await visit("#/send/bank/note/p1");
  const accepted = async () => {
    await shows(panel("Outcome"), /accepted/);
    await idle(button("Send"));
  };
  assert.deepEqual(await changesDuring(() => doubleClick(button("Send"), accepted)), ["/v1/send/bank/note/p1"]);
}

export async function heldKeys() {
  await visit("#/address/bank/note/k");
  /** @param {() => Promise<unknown>} answered */
  const holdEnter = async (answered) => {
    await page.keyboard.down("Enter");
    await answered();
    for (let n = 0; n < 3; n++) await page.keyboard.down("Enter");
    await page.keyboard.up("Enter");
  };
  await button("Pause").focus();
  assert.deepEqual(await changesDuring(() => holdEnter(() => idle(button("Resume")))), ["/v1/pause/bank/note/k"]);
  await api("POST", "resume/bank/note/k");

  await visit("#/send/bank/note/k");
  await page.getByLabel("Value").focus();
  await holdEnter(async () => {});
  assert.equal(await page.getByLabel("Value").inputValue(), "\n\n\n\n", "a held key no longer types");
  await page.getByLabel("Delay").focus();
  const accepted = async () => {
    await shows(panel("Outcome"), /accepted/);
    await idle(button("Send"));
  };
  assert.deepEqual(await changesDuring(() => holdEnter(accepted)), ["/v1/send/bank/note/k"]);

  await setPace("hasty");
  assert.deepEqual(await changesDuring(() => page.keyboard.press("Enter")), [], "a key that bounced sent again");
  await setPace("unhurried");
}

export async function movingList() {
  for (const id of ["m1", "m2", "m3"]) await api("POST", `pause/bank/note/${id}`);
  const [top, middle, bottom] = await openPauses();
  const { x, y } = await centerOf(button(`Resume ${middle}`));
  await api("POST", `resume/${middle}`);
  await button(`Resume ${middle}`).waitFor({ state: "detached" });
  await setPace("hasty");
  assert.deepEqual(await changesDuring(() => page.mouse.click(x, y)), []);
  await shows(toast, /Nothing was done, because the page changed/);
  await button("Dismiss").press("Enter");

  // A row that has kept its place acts at once, and so does the other after a moment.
  assert.deepEqual(await changesDuring(() => button(`Resume ${top}`).click()), [`/v1/resume/${top}`]);
  await polled();
  await setPace("real");
  assert.deepEqual(await changesDuring(() => button(`Resume ${bottom}`).click()), [`/v1/resume/${bottom}`]);

  // A colleague's pause turns the button into its opposite.
  await visit("#/address/bank/note/m1");
  await button("Pause").focus();
  await api("POST", "pause/bank/note/m1");
  await button("Resume").waitFor();
  await setPace("hasty");
  assert.deepEqual(await changesDuring(() => page.keyboard.press("Enter")), []);
  await setPace("unhurried");
  await api("POST", "resume/bank/note/m1");
}

/** Waits until the button is there, and has finished its action. @param {Locator} element */
function idle(element) {
  return eventually(`${element} is idle`, async () => (await element.getAttribute("aria-busy")) === null);
}
