// Plays a list of scenes in one page, and watches throughout for errors and for requests that leave the worker.

import assert from "node:assert/strict";
import { revokedToken, signIn, signInAsAdministrator, workerAway } from "./access.mjs";
import { browser, page, worker } from "./browser.mjs";
import { arithmetic, hostileText, jsonAsText, oddIds, valuesSurviveEditing } from "./fidelity.mjs";
import * as finding from "./finding.mjs";
import { flowOfManyFunctions, realFlow } from "./flow.mjs";
import { failedOrder, finishedRuns, followingASend, olderEntries, onlyAHistory, repeatedFailures } from "./history.mjs";
import { heldBackups, heldPartitions, restoredCopy, stuckConnectors } from "./holds.mjs";
import { incident } from "./incident.mjs";
import * as letters from "./letters.mjs";
import { agentRun, deadLetters, hiddenTab, overview, sendAndCall } from "./pages.mjs";
import { doubleClicks, heldKeys, movingList } from "./presses.mjs";
import * as repairs from "./repairs.mjs";
import { longSearch, prefixAndFilter } from "./search.mjs";
import { lostAnswers, uncertainSend } from "./sends.mjs";
import * as signs from "./signs.mjs";
import { liveTail, markupStaysText } from "./stream.mjs";
import { cancelAndCompensate, cancelOfAMessageThatIsGone, deadSignal, signalAndQuery } from "./waits.mjs";

/** The first argument names one of these. @type {Record<string, (() => Promise<void>)[]>} */
const plays = {
  tour: [
    signIn, incident, overview, deadLetters, agentRun, sendAndCall,
    hostileText, oddIds, valuesSurviveEditing, jsonAsText, arithmetic, hiddenTab, revokedToken, workerAway,
  ],
  mishaps: [doubleClicks, heldKeys, movingList, ...Object.values(repairs), lostAnswers, uncertainSend],
  clarity: [
    finding.functionsAfterARestart, finding.misses, finding.backToAPageOfAList, finding.backToAReply, ...Object.values(signs),
    letters.ticksAcrossPages, letters.lettersWithNowhereToGo, letters.toastKeepsOutOfTheWay, letters.retryAllThatKeepsSome,
  ],
  waits: [signalAndQuery, cancelAndCompensate, cancelOfAMessageThatIsGone, deadSignal],
  shop: [
    signInAsAdministrator, failedOrder, followingASend, onlyAHistory, olderEntries, finishedRuns, repeatedFailures, realFlow,
    prefixAndFilter, longSearch, liveTail, markupStaysText, flowOfManyFunctions,
  ],
  restored: [restoredCopy],
  backups: [heldBackups],
  connectors: [stuckConnectors],
  partitions: [heldPartitions],
};
const scenes = plays[process.argv[2]].filter((scene) => new RegExp(process.env.SCENES ?? "").test(scene.name));

/** @type {string[]} */
const faults = [];
page.on("pageerror", (error) => faults.push(`threw ${error.stack}`));
page.on("dialog", (dialog) => faults.push(`ran a script that said ${dialog.message()}`));
page.on("request", (request) => request.url().startsWith(`${worker}/`) || faults.push(`asked for ${request.url()}`));
page.on("console", (message) => {
  // Chromium itself logs each refusal of the API, and the scenes provoke some.
  const refusal = message.text().startsWith("Failed to load resource") && message.location().url.startsWith(`${worker}/v1/`);
  if (!refusal) faults.push(`logged ${message.text()} at ${message.location().url}`);
});

try {
  for (const scene of scenes) {
    console.time(scene.name);
    await scene();
    console.timeEnd(scene.name);
    assert.deepEqual(faults, []);
  }
  // This comes last, since the browser logs its refusal.
  await assert.rejects(page.evaluate(() => void (document.createElement("p").innerHTML = "<b>")), /TrustedHTML/);
} catch (error) {
  console.error("Faults:", faults, `\nThe page was ${page.url()}:\n${await page.locator("body").ariaSnapshot()}\n`);
  throw error;
} finally {
  await browser.close();
}
