// Starts Chromium, and gives the scenes their ways to work the page and the worker behind it.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

/** @import {Locator} from "playwright-core" */

/** @type {import("playwright-core")} */
const { chromium } = createRequire(new URL("../../../tools/node/", import.meta.url))("playwright-core");
const patienceMillis = 90_000;

export const worker = String(process.env.WORKER);
export const browser = await chromium.launch({
  executablePath: process.env.CHROMIUM,
  timeout: 2 * patienceMillis,
  args: [
    "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // Even headless, Chromium spends seconds on preparing its address bar.
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup",
  ],
});
export const page = await browser.newPage({ viewport: { width: 1000, height: 700 } });
page.setDefaultTimeout(patienceMillis);
// The page's timers run twice as fast, so that less of the test is waiting for the next poll.
await page.addInitScript(() => {
  const { setTimeout } = window;
  Object.assign(window, { setTimeout: (/** @type {() => void} */ run, delay = 0) => setTimeout(run, delay / 2) });
});
// The console drops a press that comes too soon after a change or after another press. So that no scene depends on the
// machine's speed, the events' clock is set by the pace that setPace chooses.
await page.addInitScript(() => {
  const real = Object.getOwnPropertyDescriptor(Event.prototype, "timeStamp")?.get;
  let ahead = 0;
  for (const type of ["pointerdown", "keydown"]) window.addEventListener(type, () => (ahead += 1000), true);
  Object.defineProperty(Event.prototype, "timeStamp", {
    get() {
      const { pace } = document.documentElement.dataset;
      return pace === "hasty" ? 0 : real?.call(this) + (pace === "real" ? 0 : ahead);
    },
  });
});

/** An unhurried press comes a second after all else, and a hasty one at once. @param {"unhurried" | "hasty" | "real"} pace */
export function setPace(pace) {
  return page.evaluate((pace) => void (document.documentElement.dataset.pace = pace), pace);
}

export const dialog = page.getByRole("dialog");
export const toast = page.locator("#toasts");

/** @param {string} name */
export const panel = (name) => page.getByRole("region", { name, exact: true });

/** @param {string | RegExp} name @param {Locator} [within] */
export const button = (name, within = page.locator("body")) => within.getByRole("button", { name, exact: true });

/** @param {string} name */
export const navigation = (name) => page.getByRole("navigation").getByRole("link", { name });

/** @param {string} name */
export const stateValue = (name) => panel("State").getByRole("row").filter({ has: page.getByRole("rowheader", { name, exact: true }) }).locator(".value");

/** @param {string} fragment */
export async function visit(fragment) {
  await page.goto(`${worker}/${fragment}`);
}

/** @param {string} what @param {() => Promise<boolean>} holds */
export async function eventually(what, holds) {
  for (const deadline = Date.now() + patienceMillis; !(await holds()); await sleep(300)) {
    assert(Date.now() < deadline, `gave up waiting until ${what}`);
  }
}

/** Waits until the element's text is the string, or matches the pattern. @param {Locator} element @param {string | RegExp} want */
export function shows(element, want) {
  return eventually(`${element} shows ${want}`, async () => {
    const text = (await element.textContent()) ?? "";
    return typeof want === "string" ? text === want : want.test(text);
  });
}

/** Answers the dialog with a button, and waits until the action has succeeded. @param {string} label */
export async function confirm(label) {
  await button(label, dialog).press("Enter");
  await dialog.waitFor({ state: "detached" });
}

/** @param {Locator} element */
export function hasFocus(element) {
  return element.evaluate((node) => node === document.activeElement);
}

/** Reaches the element with the Tab key alone, and presses Enter. @param {Locator} element */
export async function byKeyboard(element) {
  const node = await element.elementHandle();
  for (let presses = 0; !(await node?.evaluate((it) => it === document.activeElement)); presses++) {
    assert(presses < 60, `Tab does not reach ${element}`);
    await page.keyboard.press("Tab");
  }
  await page.keyboard.press("Enter");
}

/** Waits until the page has shown a round of requests that began after now. */
export async function polled() {
  await page.waitForRequest("**/v1/stats");
  await page.waitForRequest("**/v1/stats");
}

/** Asks the worker behind the page's back. @param {string} method @param {string} path @param {string} [body] */
export async function api(method, path, body) {
  const response = await fetch(`${worker}/v1/${path}`, { method, body, headers: { Authorization: "Bearer administrator" } });
  const text = await response.text();
  assert(response.ok, `${method} ${path}: ${response.status} ${text}`);
  return text;
}

/** @param {string} path */
export async function read(path) {
  return JSON.parse(await api("GET", path));
}

/** Keeps the page from getting answers to some requests during the work, so that it is out of date. @param {string} pattern @param {() => Promise<void>} work */
export async function freezing(pattern, work) {
  let thaw = () => {};
  /** @type {Promise<void>} */
  const thawed = new Promise((resolve) => (thaw = resolve));
  await page.route(pattern, (route) => thawed.then(() => route.continue()));
  // Once a request waits here, no earlier one is still under way.
  await page.waitForRequest(pattern);
  await work();
  thaw();
  await page.unrouteAll({ behavior: "wait" });
}

/** @param {string | number} value A number goes as a long. */
const typed = (value) => ({ type: typeof value === "number" ? "io.statefun.types/long" : "io.statefun.types/string", value });

/** @param {string} type @param {string} id @param {string | number} value @param {string} [delay] */
export async function send(type, id, value, delay) {
  await sendAll([{ function: type, id, ...typed(value), delay }]);
}

/** @param {object[]} lines */
export async function sendAll(lines) {
  await api("POST", "send", lines.map((line) => JSON.stringify(line)).join("\n"));
}

/** Sets a state value. @param {string} path Its address and name. @param {string | number} value */
export async function put(path, value) {
  await api("PUT", `state/${path}`, JSON.stringify(typed(value)));
}

/** A headless browser never hides a page, so the page is told that it is hidden. @param {boolean} hidden */
export function setHidden(hidden) {
  return page.evaluate((value) => {
    Object.defineProperty(document, "hidden", { value, configurable: true });
    document.dispatchEvent(new Event("visibilitychange"));
  }, hidden);
}

/** Has the Go test act on the functions or the worker. @param {string} path */
export async function stage(path) {
  assert((await fetch(`${process.env.STAGE}/${path}`, { method: "POST" })).ok);
}
