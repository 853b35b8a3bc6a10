// Tokens, and a worker that does not answer.

import assert from "node:assert/strict";
import { api, button, dialog, freezing, navigation, page, panel, read, shows, stage, toast, visit } from "./browser.mjs";

const connection = page.locator("#connection");

/** @param {string} token */
async function enter(token) {
  await dialog.getByLabel("Token", { exact: true }).waitFor();
  await page.keyboard.type(token);
  await page.keyboard.press("Enter");
}

export async function signInAsAdministrator() {
  await visit("#/");
  await enter("administrator");
  await shows(connection, "Live");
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
  await onlyLooks();

  await button("Change token").click();
  await enter("admnistrator");
  await shows(dialog.getByRole("alert"), "The worker does not know this token.");
  await button("Cancel", dialog).click();
  await api("POST", "pause/bank/account/ada");
  await button("Resume").waitFor();
  await shows(connection, "Live");
  await api("POST", "resume/bank/account/ada");

  await button("Change token").click();
  await enter("administrator");
  await dialog.waitFor({ state: "detached" });
  assert(await button("Add value").isEnabled());
  await page.reload();
  await shows(connection, "Live");
  assert.deepEqual(await page.context().storageState(), { cookies: [], origins: [] }, "the token outlives the tab");
}

/** With the read token, no button that would change something looks usable. */
async function onlyLooks() {
  const usable = page.locator("#page .button:not([aria-disabled=true])");
  await page.reload();
  await shows(panel("State"), /No state/);
  await shows(page.locator("#token"), /Read only/);
  assert.deepEqual(await usable.allTextContents(), []);
  await button("Pause").press("Enter");
  await shows(toast, /Your token may not.*STATEFUN_ADMIN_TOKEN/);
  assert.equal((await read("status")).paused, 0);
  await navigation("Send").click();
  await shows(page.locator("#page .notice"), /Read only/);
  assert.deepEqual(await usable.allTextContents(), []);
  await page.goBack();
}

export async function revokedToken() {
  await visit("#/address/bank/account/ada");
  await button("Edit balance").click();
  await page.evaluate(() => sessionStorage.setItem("statefun.token", "revoked"));
  await dialog.getByLabel("Token", { exact: true }).waitFor();
  await page.keyboard.press("Escape");
  await shows(connection, "Signed out");
  await dialog.waitFor({ state: "detached" });
  assert.doesNotMatch(await page.locator("body").innerText(), /balance|ada|\d/);
  await button("Enter token").click();
  await enter("administrator");
  await button("Edit balance").waitFor();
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
