// Retries and deletes dead letters: those that were chosen, or all that match a filter.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { hasStatus } from "../lib/http.js";
import { egressName, message, name, party } from "../ui/data.js";
import { ask } from "../ui/dialog.js";
import { explain } from "../ui/messages.js";

/** @import {DeadLetter} from "../lib/api.js" */
/** @import {Outcome} from "../ui/messages.js" */
/** @typedef {{done: number, gone: number, kept: number}} Tally */
/** Is told of each letter that is no longer in the list. @typedef {(id: string) => void} OnCleared */

const longestPage = 1000;

/** @param {number} n */
export const letterCount = (n) => format.counted(n, "dead letter");

/** @param {DeadLetter} letter */
export function target(letter) {
  return h("span", {}, letter.egress ? egressName(letter.target) : party(letter.target));
}

/** @param {DeadLetter} letter */
export function contents(letter) {
  return [letter.signal && h("div", { class: "detail" }, "The signal ", name(letter.signal)), message(letter.message)];
}

/** @param {DeadLetter[]} letters @param {OnCleared} onCleared */
export function retry(letters, onCleared) {
  return oneByOne(letters, api.retryDeadLetter, "Retried", onCleared)();
}

/** @param {DeadLetter[]} letters @param {OnCleared} onCleared */
export function remove(letters, onCleared) {
  return ask({
    title: `Delete ${letterCount(letters.length)}?`,
    body: [
      h("p", {}, `${letters.length === 1 ? "This message" : "These messages"} will never be applied. It cannot be undone.`),
      h("div", { class: "exhibit", tabindex: 0 }, letters.map((letter) => h("div", {}, h("p", {}, "To ", target(letter).textContent), contents(letter)))),
    ],
    confirm: "Delete",
    danger: true,
    action: oneByOne(letters, api.deleteDeadLetter, "Deleted", onCleared),
  });
}

/**
 * Returns an action that clears the letters in order. It passes over one that is gone or has nowhere to go. It stops
 * at any other failure, and goes on from there if it is run again.
 * @param {DeadLetter[]} letters
 * @param {(id: string) => Promise<void>} clear
 * @param {string} verb
 * @param {OnCleared} onCleared
 * @returns {() => Promise<Outcome>}
 */
function oneByOne(letters, clear, verb, onCleared) {
  const left = [...letters];
  const tally = { done: 0, gone: 0, kept: 0 };
  let whyKept = "";
  return async () => {
    for (; left.length > 0; left.shift()) {
      try {
        await clear(left[0].id);
        tally.done++;
      } catch (error) {
        if (hasStatus(error, 409)) {
          tally.kept++;
          whyKept ||= explain(error);
          continue;
        }
        if (!hasStatus(error, 404)) throw tally.done === 0 ? error : new Error(`${verb} ${tally.done} of ${letters.length}. ${explain(error)}`);
        tally.gone++;
      }
      onCleared(left[0].id);
    }
    return outcome(verb, tally, whyKept);
  };
}

/** @param {string} verb @param {Tally} tally @param {string} [whyKept] @returns {Outcome} */
function outcome(verb, { done, gone, kept }, whyKept) {
  const text = [
    `${verb} ${letterCount(done)}.`,
    gone > 0 && `${format.counted(gone, "was", "were")} gone already.`,
    kept > 0 && `Kept ${format.count(kept)} with nowhere to go.`,
    whyKept,
  ].filter(Boolean).join(" ");
  return gone + kept > 0 ? { warning: text } : text;
}

/** @param {string} type @param {string} count */
function scope(type, count) {
  return [h("b", {}, count), type ? [" for ", name(type)] : ", for all functions and egresses"];
}

/** Says how many letters there are, without reading them all. @param {string} type @param {AbortSignal} [signal] */
export async function estimate(type, signal) {
  if (!type) return { text: letterCount((await api.status()).deadLetters), exact: true };
  const { items, next } = await api.deadLetters(type, { after: "", limit: longestPage }, signal);
  return { text: (next && "at least ") + letterCount(items.length), exact: !next };
}

/** Counts the letters, and finds the id of the last that it has counted. @param {string} type */
async function readAll(type) {
  // Letters may come faster than they are read.
  const most = (await api.status()).deadLetters;
  let [count, last, after] = [0, "", ""];
  do {
    const { items, next } = await api.deadLetters(type, { after, limit: longestPage });
    [count, last, after] = [count + items.length, items.at(-1)?.id ?? last, next];
  } while (after && count < most);
  return { count, last };
}

/** @param {string} type */
export async function retryAll(type) {
  return ask({
    title: "Retry all?",
    body: h("p", {}, "This sends ", scope(type, (await estimate(type)).text), " again, oldest first, with any that have come since. Those that fail again come back."),
    confirm: "Retry all",
    action: async () => {
      const { retried, refused } = await api.retryDeadLetters(type);
      return outcome("Retried", { done: retried, gone: 0, kept: refused });
    },
  });
}

/** @param {string} type */
export async function removeAll(type) {
  const { count, last } = await readAll(type);
  if (count === 0) throw new Error("No dead letter is left to delete.");
  return ask({
    title: "Delete all?",
    body: h("p", {}, "This removes ", scope(type, letterCount(count)), ". It cannot be undone. Any that come later stay."),
    confirm: "Delete all",
    danger: true,
    action: async () => `Deleted ${letterCount((await api.deleteDeadLetters(type, last)).deleted)}.`,
  });
}
