// Pausing and resuming. These say what still runs after a pause, and what still waits after a resume.

import { parseAddress, parseType, showAddress } from "../lib/address.js";
import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { clip, showName } from "../lib/text.js";
import { adminButton } from "./button.js";
import { functionLink, name } from "./data.js";
import { ask } from "./dialog.js";
import { notice } from "./parts.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Mailbox, Paused} from "../lib/api.js" */
/** @import {ButtonOptions} from "./button.js" */
/** @import {Outcome} from "./messages.js" */

/** An address, or a function's type. @typedef {Address | string} Target */

/** @param {Address} address @param {boolean} paused @param {ButtonOptions} [options] */
export function pauseButton(address, paused, options) {
  return adminButton(paused ? "Resume" : "Pause", () => (paused ? resume(address) : pause(address)), { ...options, key: "pause" });
}

/** @param {string} type @param {boolean} paused @param {ButtonOptions} [options] */
export function pauseFunctionButton(type, paused, options) {
  const confirm = () => ask({
    title: "Pause this function?",
    body: h("p", {}, "Messages to every address of ", name(type), " will wait until you resume it, and so will any agent that has it as an action. Nothing is lost."),
    confirm: "Pause function",
    action: () => pause(type),
  });
  return adminButton(paused ? "Resume function" : "Pause function", paused ? () => resume(type) : confirm, { ...options, key: "pause function" });
}

/** Ends a backoff, and never a pause. @param {Address} address */
export function retryButton(address) {
  return adminButton("Retry now", async () => {
    const { pausedBy } = await api.retry(address);
    return pausedBy.length > 0 ? { warning: `Nothing was retried. ${stillPaused(pausedBy)}` } : `Retrying ${label(address)}.`;
  });
}

/** @param {number} calls */
export function inFlightNotice(calls) {
  return notice("warn", `Not stopped yet: ${callsInFlight(calls)}`, "No new call starts, but one in flight may still change state and send messages.");
}

/** Explains each pause of a function that holds an address, with the way to end that very one. @param {Address} address @param {Mailbox} mailbox */
export function functionPauseNotices(address, { pausedBy }) {
  return pausedBy.filter((paused) => paused.wholeFunction).map(({ target }) => {
    const type = parseType(target);
    const resumeButton = pauseFunctionButton(type, true, { about: showName(type) });
    return type === address.type
      ? notice("warn", "The whole function is paused", "Messages wait until it is resumed.", resumeButton)
      : notice("warn", `The action ${label(type)} is paused`, ["This agent waits until ", functionLink(type), " is resumed."], resumeButton);
  });
}

/** @param {Target} target @returns {Promise<Outcome>} */
async function pause(target) {
  const { inFlight } = await api.pause(target);
  return inFlight > 0 ? { warning: `No new call to ${label(target)} starts, but ${callsInFlight(inFlight)} and may yet commit.` } : `Paused ${label(target)}.`;
}

/** @param {Target} target @returns {Promise<Outcome>} */
async function resume(target) {
  const { pausedBy } = await api.resume(target);
  return pausedBy.length > 0 ? { warning: `Messages to ${label(target)} still wait. ${stillPaused(pausedBy)}` } : `Resumed ${label(target)}.`;
}

/** @param {Paused[]} pauses */
function stillPaused(pauses) {
  const names = pauses.map(({ target, wholeFunction }) => (wholeFunction ? `the function ${label(parseType(target))}` : label(parseAddress(target))));
  return `First resume ${new Intl.ListFormat("en").format(names)}.`;
}

/** @param {number} calls */
function callsInFlight(calls) {
  return `${format.counted(calls, "call is", "calls are")} still in flight`;
}

/** @param {Target} target */
function label(target) {
  return clip(typeof target === "string" ? showName(target) : showAddress(target), 120);
}
