// A repair acts on what the operator was shown, whatever has happened since, and says what it left undone.

import assert from "node:assert/strict";
import { api, button, confirm, dialog, eventually, freezing, page, panel, read, send, shows, stage, stateValue, toast, visit } from "./browser.mjs";

const refusal = dialog.getByRole("alert");

/** @param {string} address */
const firstId = async (address) => (await read(`mailbox/${address}`)).messages[0]?.id;

/** @param {string} path @param {number} value */
const putLong = (path, value) => api("PUT", `state/${path}`, JSON.stringify({ type: "io.statefun.types/long", value }));

/** @param {string} address */
const valuesOf = async (address) => (await read(`state/${address}`)).values;

export async function skipOfAMessageThatIsGone() {
  await api("POST", "pause/bank/note/s");
  for (const text of ["shown", "healthy"]) await send("bank/note", "s", text);
  await visit("#/address/bank/note/s");
  await button("Skip… the first message").click();
  await shows(dialog, /"shown"/);
  const [asked, id] = [await dialog.textContent(), await firstId("bank/note/s")];
  await api("POST", "skip/bank/note/s");
  await button("Skip message", dialog).click();
  await eventually("the skip is answered", async () => /Nothing was skipped|Moved the message/.test((await page.locator("body").textContent()) ?? ""));
  assert.equal((await read("mailbox/bank/note/s")).messages[0]?.message.value, "healthy");
  assert(asked?.includes(id));
  await shows(refusal, /Nothing was skipped: this message is no longer first/);
  assert.deepEqual(await dialog.getByRole("button").allTextContents(), ["Close"]);
  await confirm("Close");
  await api("POST", "resume/bank/note/s");
  await api("DELETE", "dead-letters?function=bank/note");
}

export async function cancelOfARunThatIsGone() {
  for (const text of ["shown", "healthy"]) await send("bank/audit", "c", text);
  await visit("#/address/bank/audit/c");
  await button("Cancel run…").click();
  const [asked, id] = [await dialog.textContent(), await firstId("bank/audit/c")];
  await api("POST", "cancel/bank/audit/c");
  await eventually("the next run begins", async () => (await read("mailbox/bank/audit/c")).running);
  await button("Cancel run", dialog).click();
  await eventually("the cancel is answered", async () => /Nothing was cancelled|Cancelled the run/.test((await page.locator("body").textContent()) ?? ""));
  assert.equal((await read("mailbox/bank/audit/c")).messages[0]?.message.value, "healthy");
  assert.match(asked ?? "", new RegExp(`"shown"Run ${id}`));
  await shows(refusal, /Nothing was cancelled: this run has ended/);
  await confirm("Close");
  await api("POST", "cancel/bank/audit/c");
  await api("DELETE", "dead-letters?function=bank/audit");
}

export async function pauseDuringACall() {
  await send("bank/slow", "w", 1);
  await stage("slow/entered");
  await visit("#/address/bank/slow/w");
  await button("Pause").click();
  await shows(toast, /bank\/slow\/w/);
  assert.match((await toast.textContent()) ?? "", /1 call is still in flight and may yet commit/);
  await shows(page.locator(".title .badge"), "pausing");
  await shows(page.locator("#page .notice"), /Not stopped yet: 1 call is still in flight/);
  await stage("slow/finish");
  await shows(page.locator(".title .badge"), "paused");
  await shows(stateValue("balance"), "1");
  await api("POST", "resume/bank/slow/w");
}

export async function editOfAValueThatChanged() {
  await putLong("bank/account/e/balance", 10);
  await visit("#/address/bank/account/e");
  await button("Edit balance").click();
  await dialog.getByLabel("Value").fill("11");
  await send("bank/account", "e", 45);
  // The page behind the question has the new value, but the form was filled from the old one.
  await shows(stateValue("balance"), "55");
  await button("Save", dialog).click();
  await eventually("the edit is answered", async () => /Not saved|Saved balance/.test((await page.locator("body").textContent()) ?? ""));
  assert.equal((await valuesOf("bank/account/e")).balance.value, 55);
  await shows(dialog, /It is nowlong55Not saved: the value has changed/);
  assert.equal(await dialog.getByLabel("Value").inputValue(), "11");
  await confirm("Save");
  await shows(stateValue("balance"), "11");

  await button("Delete… balance").click();
  await putLong("bank/account/e/balance", 12);
  await button("Delete value", dialog).click();
  await shows(dialog, /long12Not deleted: the value has changed/);
  assert.equal((await valuesOf("bank/account/e")).balance.value, 12);
  await confirm("Delete value");
  assert.equal((await valuesOf("bank/account/e")).balance, undefined);
}

export async function addOfAValueThatExists() {
  await putLong("bank/account/v/limit", 1000);
  await visit("#/address/bank/account/v");
  await button("Add value").click();
  await dialog.getByLabel("Name").fill("limit");
  await dialog.getByLabel("Type").fill("long");
  await dialog.getByLabel("Value").fill("5");
  for (let attempt = 0; attempt < 2; attempt++) {
    const answer = page.waitForResponse("**/v1/state/bank/account/v/limit");
    await button("Save", dialog).click();
    assert.equal((await answer).status(), 412);
    await shows(dialog, /limit is nowlong1000Not saved: there is already a value named limit/);
  }
  await dialog.getByLabel("Name").fill("balance");
  await confirm("Save");
  const { balance, limit } = await valuesOf("bank/account/v");
  assert.deepEqual([balance.value, limit.value], [5, 1000]);
}

export async function resumeOfAnAgentWhoseActionIsPaused() {
  await api("POST", "pause/bank/plan");
  await api("POST", "pause/bank/audit/r");
  await visit("#/address/bank/audit/r");
  await button("Resume").click();
  await shows(toast, /bank\/audit\/r/);
  assert.match((await toast.textContent()) ?? "", /still wait\. First resume the function bank\/plan\./);
  await shows(page.locator("#page .notice.warn"), /The action bank\/plan is paused/);
  await button("Resume function bank/plan").click();
  await shows(toast, /Resumed bank\/plan/);
  assert.deepEqual((await read("paused")).items, []);
}

export async function retryAfterAColleaguesPause() {
  await send("bank/note", "t", "<fails");
  await visit("#/address/bank/note/t");
  await button("Retry now").waitFor();
  await freezing("**/v1/mailbox/**", async () => {
    await api("POST", "pause/bank/note/t");
    await button("Retry now").click();
    await shows(toast, /bank\/note\/t/);
  });
  assert.equal((await read("mailbox/bank/note/t")).paused, true);
  assert.match((await toast.textContent()) ?? "", /Nothing was retried\. First resume bank\/note\/t\./);
  await api("POST", "purge/bank/note/t");
  await api("POST", "resume/bank/note/t");
}

export async function deleteAllTakesOnlyWhatItCounted() {
  for (const type of ["bank/reject", "test/doomed"]) await send(type, "all", 1);
  const letters = async () => (await read("status")).deadLetters;
  await eventually("both are dead letters", async () => (await letters()) === 2);
  await visit("#/dead-letters");
  await button("Delete all…").click();
  await shows(dialog, /removes 2 dead letters, for all functions and egresses/);
  await confirm("Cancel");
  assert.equal(await letters(), 2);
  await button("Delete all…").click();
  await shows(dialog, /removes 2 dead letters/);
  await send("bank/reject", "unseen", 1);
  await eventually("another has come", async () => (await letters()) === 3);
  await confirm("Delete all");
  assert.deepEqual((await read("dead-letters")).items.map((/** @type {{target: string}} */ letter) => letter.target), ["bank/reject/unseen"]);
  await button("Delete all…").click();
  await confirm("Delete all");
  await shows(panel("Oldest first"), /No dead letters/);
}

export async function rerunAfterADeploy() {
  await stage("deploy/bad");
  await send("bank/transfer", "d", 1);
  await eventually("it is between its steps", async () => /the other bank is closed/.test((await read("mailbox/bank/transfer/d")).error ?? ""));
  await visit("#/address/bank/transfer/d");
  await button("Retry now").waitFor();
  assert.equal(await button("Rerun…").count(), 0);
  await stage("deploy/good");
  await api("POST", "retry/bank/transfer/d");
  await shows(page.locator("#page .notice"), /replay differs from its journal/);
  await button("Rerun…").click();
  await shows(dialog, new RegExp(`may repeat what they did.*Message ${await firstId("bank/transfer/d")}.*withdraw`, "s"));
  await confirm("Rerun steps");
  await shows(stateValue("balance"), "1");
  await shows(panel("Mailbox"), /No message is waiting/);
}

export async function purgeOfAFunctionsMessages() {
  await api("POST", "pause/test/flooded");
  for (const id of ["a", "a", "b"]) await send("test/flooded", id, "flood");
  await visit("#/address/test/flooded/a");
  await shows(panel("Mailbox"), /The first message waits for .*pause/s);
  await visit("#/function/test/flooded");
  await shows(page.locator("main"), /Backlog\s*3/);
  await button("Purge messages…").click();
  await shows(dialog, /About 3 waiting messages/);
  await confirm("Cancel");
  assert.equal((await read("mailbox/test/flooded/a")).backlog, 2);
  await button("Purge messages…").click();
  await confirm("Purge messages");
  await shows(toast, /Purged 3 waiting messages of test\/flooded/);
  assert.equal((await read("mailbox/test/flooded/a")).backlog, 0);
  await api("POST", "resume/test/flooded");
}
