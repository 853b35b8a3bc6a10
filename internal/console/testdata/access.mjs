// Tokens, and a worker that does not answer.

import assert from "node:assert/strict";
import { button, dialog, freezing, page, panel, shows, stage, toast, visit } from "./browser.mjs";

const connection = page.locator("#connection");

/** @param {string} token */
async function enter(token) {
  await dialog.getByLabel("Token", { exact: true }).waitFor();
  await page.keyboard.type(token);
  await page.keyboard.press("Enter");
}

export async function signIn() {
  await visit("#/address/bank/account/ada");
  await enter("guess");
  await shows(dialog.getByRole("alert"), "The worker does not know this token.");
  await page.keyboard.press("Escape");
  await shows(connection, "Signed out");

  await button("Enter token").click();
  await enter("reader");
  await shows(panel("State"), /No state/);
  await button("Pause").click();
  await shows(toast, /Not allowed\..*STATEFUN_ADMIN_TOKEN/);

  await button("Change token").click();
  await enter("administrator");
  await dialog.waitFor({ state: "detached" });
  await page.reload();
  await shows(connection, "Live");
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] }, "the token outlives the tab");
}

export async function workerAway() {
  await visit("#/address/bank/account/ada");
  await button("Pause").waitFor();
  await freezing("**/v1/status", () => shows(page.locator("#trouble"), /slow to answer/));

  await page.context().setOffline(true);
  await shows(connection, "Disconnected");
  await page.context().setOffline(false);
  await shows(connection, "Live");

  await stage("stop");
  await shows(page.locator("#trouble"), /The worker is away.*What you see may be from \d/);
  await button("Pause").click();
  await shows(toast, /does not answer\. It is not known whether the request took effect/);
}
