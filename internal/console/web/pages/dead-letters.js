// The messages that were set aside, and their retry or removal.

import { readType } from "../lib/address.js";
import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { button } from "../ui/button.js";
import { egressName, message, name, party, prose } from "../ui/data.js";
import { ask } from "../ui/dialog.js";
import { field, functionInput, searchForm } from "../ui/fields.js";
import { explain } from "../ui/messages.js";
import { empty, heading, panel, when } from "../ui/parts.js";
import { Pager, table } from "../ui/table.js";
import { live } from "./page.js";

/** @import {DeadLetter} from "../lib/api.js" */

const pageLength = 25;
const longestPage = 1000;

/** @param {number} n */
const letterCount = (n) => format.counted(n, "dead letter");

/** @param {string} type The function or egress to filter by, or empty. @returns {import("./page.js").Page} */
export function deadLettersPage(type) {
  const pager = new Pager(pageLength, (cursor, signal) => api.deadLetters(type, cursor, signal));
  /** @type {Set<string>} */
  const chosen = new Set();

  /** @param {string} label @param {DeadLetter[]} letters */
  const checkbox = (label, letters) => {
    const checked = letters.every((letter) => chosen.has(letter.id));
    const change = () => {
      for (const { id } of letters) checked ? chosen.delete(id) : chosen.add(id);
      list.show();
    };
    return h("input", { type: "checkbox", "aria-label": label, checked, on: { change } });
  };

  const list = live(() => {
    const rows = pager.items;
    if (!rows) return null;
    if (rows.length === 0) {
      const advice = "A message lands here when you skip it, when it fails for good, or when it has nowhere to go.";
      return panel("Oldest first", {}, empty(type ? "None for this function or egress" : "No dead letters", advice), pager.controls());
    }
    const selected = rows.filter((letter) => chosen.has(letter.id));
    const actions = selected.length > 0
      ? [button("Retry selected", () => retry(selected), { small: true }), button("Delete selected…", () => remove(selected), { small: true, tone: "danger" })]
      : [button("Retry all…", () => retryAll(type), { small: true }), button("Delete all…", () => removeAll(type), { small: true, tone: "danger" })];
    return panel("Oldest first", { note: selected.length > 0 && `${selected.length} selected`, actions },
      table({ label: "Dead letters", rows, key: (letter) => letter.id }, [
        { title: "Select", kind: "choice", header: checkbox("Select all on this page", rows), cell: (letter) => checkbox(`Select ${about(letter)}`, [letter]) },
        { title: "To", kind: "name", cell: (letter) => [target(letter), h("div", { class: "detail" }, when(letter.time), " from ", party(letter.origin))] },
        { title: "Reason and message", kind: "wide", cell: (letter) => [h("div", {}, prose(letter.reason)), contents(letter)] },
        { title: "Actions", kind: "buttons", cell: (letter) => [
          button("Retry", () => retry([letter]), { small: true, about: about(letter) }),
          button("Delete…", () => remove([letter]), { small: true, tone: "danger", about: about(letter) }),
        ] },
      ]),
      pager.controls());
  });

  const filter = functionInput(type);
  const search = searchForm("Filter", () => links.deadLetters(filter.value.trim() && readType(filter.value)), field("Function or egress", filter));
  return {
    title: "Dead letters",
    elements: [heading("Dead letters", { below: "A retry puts the message at the end of its target’s mailbox. A signal goes as a signal.", actions: search }), ...list.elements],
    load: (signal) => pager.load(signal),
    show: list.show,
  };
}

/** @param {DeadLetter} letter */
function target(letter) {
  return h("span", {}, letter.egress ? egressName(letter.target) : party(letter.target));
}

/** @param {DeadLetter} letter */
function contents(letter) {
  return [letter.signal && h("div", { class: "detail" }, "The signal ", name(letter.signal)), message(letter.message)];
}

/** @param {DeadLetter} letter */
function about(letter) {
  return `the dead letter of ${format.clock(Date.parse(letter.time))} to ${target(letter).textContent}`;
}

/** @param {DeadLetter[]} letters */
function retry(letters) {
  return oneByOne(letters, api.retryDeadLetter, "Retried");
}

/** @param {DeadLetter[]} letters */
function remove(letters) {
  const left = [...letters];
  return ask({
    title: `Delete ${letterCount(letters.length)}?`,
    body: [
      h("p", {}, `${letters.length === 1 ? "This message" : "These messages"} will never be applied. It cannot be undone.`),
      h("div", { class: "exhibit", tabindex: 0 }, letters.map((letter) => h("div", {}, h("p", {}, "To ", target(letter).textContent), contents(letter)))),
    ],
    confirm: "Delete",
    danger: true,
    action: () => oneByOne(left, api.deleteDeadLetter, "Deleted"),
  });
}

/**
 * Keeps the letters' order, and stops at the first refusal.
 * @param {DeadLetter[]} letters Those that are done are taken out, so that it can be tried again.
 * @param {(id: string) => Promise<void>} clear
 * @param {string} verb
 */
async function oneByOne(letters, clear, verb) {
  const total = letters.length;
  try {
    for (; letters.length > 0; letters.shift()) await clear(letters[0].id);
  } catch (error) {
    throw letters.length === total ? error : new Error(`${verb} ${total - letters.length} of ${total}. ${explain(error)}`);
  }
  return `${verb} ${letterCount(total)}.`;
}

/** @param {string} type @param {string} count */
function scope(type, count) {
  return [h("b", {}, count), type ? [" for ", name(type)] : ", for all functions and egresses"];
}

/** Says how many letters there are, without reading them all. @param {string} type */
async function estimate(type) {
  if (!type) return letterCount((await api.status()).deadLetters);
  const { items, next } = await api.deadLetters(type, { after: "", limit: longestPage });
  return (next && "at least ") + letterCount(items.length);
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
async function retryAll(type) {
  return ask({
    title: "Retry all?",
    body: h("p", {}, "This sends ", scope(type, await estimate(type)), " again, oldest first, with any that have come since. Those that fail again come back."),
    confirm: "Retry all",
    action: async () => {
      const { retried, refused } = await api.retryDeadLetters(type);
      return `Retried ${letterCount(retried)}.${refused > 0 ? ` Kept ${format.count(refused)} with nowhere to go.` : ""}`;
    },
  });
}

/** @param {string} type */
async function removeAll(type) {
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
