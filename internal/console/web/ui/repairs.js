// The buttons that set aside or remove waiting work. Each first shows what it would act on, and asks.

import { showAddress } from "../lib/address.js";
import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { summary } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { hasStatus } from "../lib/http.js";
import { clip, showName } from "../lib/text.js";
import { adminButton } from "./button.js";
import { addressName, message, name, party, prose } from "./data.js";
import { ask, Outdated } from "./dialog.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Waiting} from "../lib/api.js" */
/** @import {ButtonOptions} from "./button.js" */

const mostTimersCounted = 100;

/** @param {Address} address */
const label = (address) => clip(showAddress(address), 120);

/** @param {string} what @param {Waiting} waiting */
function exhibit(what, waiting) {
  return h("div", { class: "exhibit" }, message(waiting.message), h("p", { class: "detail" }, `${what} `, name(waiting.id), ", from ", party(waiting.origin).textContent));
}

/**
 * Acts on one message or run, and on no other that has taken its place.
 * @param {"skip" | "cancel" | "rerun"} action
 * @param {Address} address
 * @param {string} id
 * @param {string} ifGone What to say if it is no longer there.
 */
async function repair(action, address, id, ifGone) {
  try {
    await api.repair(action, address, id);
  } catch (error) {
    throw hasStatus(error, 412) ? new Outdated(ifGone) : error;
  }
}

/** @param {Address} address */
async function readFirst(address) {
  const mailbox = await api.mailbox(address, 1);
  if (mailbox.messages.length === 0) throw new Error(`No message waits for ${label(address)} any more.`);
  return { ...mailbox, first: mailbox.messages[0] };
}

const notFirst = "this message is no longer first in the mailbox. It has been applied or set aside since you were asked.";

/** @param {Address} address @param {ButtonOptions} [options] */
export function skipButton(address, options) {
  return adminButton("Skip…", async () => {
    const { first, backlog, error, outage } = await readFirst(address);
    return ask({
      title: "Skip this message?",
      body: [
        h("p", {}, "This message to ", addressName(address), " becomes a dead letter, which you can retry later."),
        exhibit("Message", first),
        h("div", {}, error ? ["The last attempt failed: ", prose(error)] : h("b", {}, "It is not failing.")),
        outage && h("p", {}, h("b", {}, "The endpoint is unavailable, and this message is not suspected.")),
        backlog > 1 && h("p", {}, `${format.counted(backlog - 1, "message")} behind it will ${outage ? "still wait for the endpoint" : "go ahead"}.`),
      ],
      confirm: "Skip message",
      danger: true,
      action: async () => {
        await repair("skip", address, first.id, `Nothing was skipped: ${notFirst}`);
        return "Moved the message to the dead letters.";
      },
    });
  }, options);
}

/** @param {Address} address */
export function rerunButton(address) {
  return adminButton("Rerun…", async () => {
    const { first, diverged, error = "" } = await readFirst(address);
    if (!diverged) throw new Error(`The replay of ${label(address)} no longer differs from its journal.`);
    return ask({
      title: "Rerun from where it differs?",
      body: [
        h("p", {}, "This drops the journal of this message to ", addressName(address), " from the first step that differs. ",
          h("b", {}, "That step and those after it run again, and may repeat what they did,"), " such as a charge. It cannot be undone."),
        exhibit("Message", first),
        h("div", {}, prose(error)),
      ],
      confirm: "Rerun steps",
      danger: true,
      action: async () => {
        await repair("rerun", address, first.id, `Nothing was dropped: ${notFirst}`);
        return `Dropped the journal of ${label(address)} from where it differs.`;
      },
    });
  }, { tone: "danger" });
}

/** @param {Address} address @param {boolean} hasPast It has a history or events. @param {() => void} onPurged */
export function purgeButton(address, hasPast, onPurged) {
  return adminButton("Purge…", async () => {
    const [values, { backlog, messages }, timers] = await Promise.all([
      api.state(address), api.mailbox(address, 1), api.timers(address, { after: "", limit: mostTimersCounted }),
    ]);
    if (values.size + messages.length + timers.items.length === 0 && !hasPast) {
      return { warning: `Nothing is stored at ${label(address)} any more, so there is nothing to purge.` };
    }
    return ask({
      title: "Purge this address?",
      body: [
        h("p", {}, "This removes all that ", addressName(address), " holds. It cannot be undone, and nothing becomes a dead letter."),
        h("ul", { class: "exhibit" },
          h("li", {}, format.counted(values.size, "state value")),
          h("li", {}, format.counted(backlog, "waiting message")),
          h("li", {}, (timers.next || timers.onlyOwn) && "at least ", format.counted(timers.items.length, "timer"), ", set by it or for it"),
          h("li", {}, "its history and its stream")),
      ],
      confirm: "Purge address",
      danger: true,
      action: async () => {
        await api.purge(address);
        onPurged();
        return `Purged ${label(address)}.`;
      },
    });
  }, { tone: "danger" });
}

/** @param {string} type */
export function purgeBacklogButton(type) {
  return adminButton("Purge messages…", () => ask({
    title: "Purge this function’s messages?",
    body: [
      h("p", {}, "This removes all messages that wait for any address of ", name(type), ". It cannot be undone, and nothing becomes a dead letter."),
      h("p", { class: "exhibit" }, `About ${format.counted(summary(type).backlog, "waiting message")}`),
      h("p", {}, "State and timers stay, and waiting callers get an error. It may take minutes, and the function gets no calls meanwhile."),
      h("p", {}, "That count leaves out the invocations that are at a wait. They end too, and cannot compensate."),
    ],
    confirm: "Purge messages",
    danger: true,
    action: async () => {
      const { messages } = await api.purgeBacklog(type);
      return `Purged ${format.counted(messages, "waiting message")} of ${clip(showName(type), 120)}.`;
    },
  }), { tone: "danger" });
}

/** @param {Address} address @param {string} id Of the message that the page shows. @param {ButtonOptions} [options] */
export function cancelFirstButton(address, id, options) {
  return adminButton("Cancel…", async () => {
    const { first, waitingFor, running } = await readFirst(address);
    if (first.id !== id) throw new Error(`Nothing was cancelled: ${notFirst}`);
    return ask({
      title: "Cancel this message?",
      body: [
        waitingFor && h("div", {}, "This message to ", addressName(address), " waits for ", prose(waitingFor)),
        h("p", {}, running ? "The whole run is cancelled. Its tasks at a step or a wait are told" : "Its function is told",
          ", and may compensate. The calls that it waits for are cancelled too. What has committed stays. It cannot be undone."),
        exhibit("Message", first),
      ],
      confirm: "Cancel message",
      decline: "Let it go on",
      danger: true,
      action: async () => {
        await repair("cancel", address, id, `Nothing was cancelled: ${notFirst}`);
        return `Cancelled the first message of ${label(address)}.`;
      },
    });
  }, { tone: "danger", key: id, ...options });
}

/** @param {Address} address @param {string} runId A run has the id of the message that began it. */
export function cancelButton(address, runId) {
  const ended = "Nothing was cancelled: this run has ended.";
  return adminButton("Cancel run…", async () => {
    const [first] = (await api.mailbox(address, 1)).messages;
    if (first?.id !== runId) throw new Error(ended);
    return ask({
      title: "Cancel this run?",
      body: [
        h("p", {}, "The tasks of ", addressName(address), " that are at a step or a wait are told, and may compensate. Any others that have not ",
          "committed are dropped. This message, which began the run, then becomes a dead letter, and a waiting caller is told. Committed state stays."),
        exhibit("Run", first),
      ],
      confirm: "Cancel run",
      decline: "Let it run",
      danger: true,
      action: async () => {
        await repair("cancel", address, runId, `${ended} Any run after it goes on.`);
        return "Cancelled the run.";
      },
    });
  }, { tone: "danger", small: true, key: runId });
}

/** @param {string} id */
export function retryLetterButton(id) {
  return adminButton("Retry message", async () => {
    try {
      await api.retryDeadLetter(id);
      return "Put the message at the end of its mailbox.";
    } catch (error) {
      if (hasStatus(error, 404)) return { warning: "This dead letter has been retried or deleted already." };
      throw error;
    }
  }, { small: true, key: id });
}
