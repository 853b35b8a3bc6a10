// Waiting invocations are listed, and can be asked, signalled and cancelled.

import assert from "node:assert/strict";
import { api, button, confirm, dialog, eventually, navigation, page, panel, read, send, shows, stateValue, toast, visit } from "./browser.mjs";

const list = panel("Invocations");
const outcome = panel("Outcome");

/** @param {string} id @param {string} signal */
async function startWaiting(id, signal) {
  await send("wait/order", id, signal);
  await eventually(`${id} waits`, async () => /the signal/.test((await read(`mailbox/wait/order/${encodeURIComponent(id)}`)).waitingFor));
}

export async function signalAndQuery() {
  const markup = "<img src=x onerror=alert(1)>/?%\u202e";
  await visit("#/waiting");
  await shows(list, /Nothing is waiting/);
  await startWaiting("a/b", markup);
  await shows(navigation("Waiting"), /1/);
  await shows(list, /wait\/order\/a\/b.*the signal "<img src=x onerror=alert\(1\)>\/\?%\\u202e"or a timer, due in /);
  assert.equal(await page.locator("main img").count(), 0);
  assert.equal(await list.locator("time").last().getAttribute("datetime"), (await read("waiting")).items[0].since);

  await list.getByRole("link", { name: "Signal or query" }).click();
  for (const [text, want] of Object.entries({ status: /replied.*waiting$/, fail: /failed.*out of stock/, other: /failed.*Nothing was stored/ })) {
    await page.getByLabel("Value").fill(text);
    await button("Query").click();
    await shows(outcome, want);
  }

  await navigation("Waiting").click();
  await list.getByTitle("Send this signal").click();
  await page.getByLabel("Value").fill("paid in full");
  await button("Call and wait").click();
  await shows(outcome, /failed.*Clear the signal/);
  await button("Send").click();
  await shows(outcome, /accepted.*The signal/);
  await outcome.getByRole("link").click();
  await shows(stateValue("status"), '"paid in full"');
  await shows(panel("Mailbox"), /No message is waiting/);
}

export async function cancelAndCompensate() {
  await send("wait/order", "c", "forward");
  await send("wait/team", "t", "go");
  await visit("#/waiting");
  await shows(list, /order\/c.*the reply from wait\/vault\/c.*team\/t.*Task 0, wait\/order.*the signal open/);
  await page.getByLabel("Function or agent").fill("wait/vault");
  await button("Filter").click();
  await shows(list, /^(?!.*wait\/order).*wait\/vault\/c/);

  await button("Cancel… the first message of wait/vault/c").click();
  await shows(dialog, /waits for the signal "open".*may compensate/);
  await confirm("Cancel message");
  await shows(toast, /Cancelled/);
  await shows(list, /cancelled.*the signal refund/);
  assert.equal(await button(/Cancel/, list).count(), 0);

  await list.getByTitle("Send this signal").click();
  await button("Send").click();
  await shows(outcome, /failed.*private endpoint/);
  await visit("#/address/wait/vault/c");
  await shows(panel("Mailbox"), /a function’s call/);
}

export async function cancelOfAMessageThatIsGone() {
  await startWaiting("g", "paid");
  await send("wait/order", "g", "shipped");
  await visit("#/address/wait/order/g");
  await button("Cancel… the first message").click();
  await dialog.waitFor();
  await api("POST", "signal/wait/order/g/paid", "yes");
  await eventually("the next waits", async () => /shipped/.test((await read("mailbox/wait/order/g")).waitingFor));
  await button("Cancel message", dialog).click();
  await shows(dialog.getByRole("alert"), /Nothing was cancelled/);
  await confirm("Close");
  assert.doesNotMatch(await api("GET", "waiting?function=wait/order"), /"cancelled":true/);
}

/** A signal for wait/order/late has expired. */
export async function deadSignal() {
  await visit("#/dead-letters");
  await shows(panel("Oldest first"), /nobody took it.*The signal <b>paid/);
}
