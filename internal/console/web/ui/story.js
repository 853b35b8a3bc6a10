// What has happened to one message, as a timeline.

import { h } from "../lib/dom.js";
import { workerTime } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { linesOf, outcomeOf } from "../lib/stories.js";
import { clip, visible } from "../lib/text.js";
import { oneLine } from "../lib/values.js";
import { describe, outcomeTones, phrase, typeOf } from "./history-entry.js";
import { badge, track, when } from "./parts.js";
import { retryLetterButton } from "./repairs.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Entry, Mailbox} from "../lib/api.js" */
/** @import {Line, Story} from "../lib/stories.js" */
/** @typedef {{address: Address, mailbox: Mailbox, allKinds: boolean, open: boolean}} Setting */

const gistLength = 160;

/** @param {Story} story @param {Setting} setting */
export function storyView(story, { address, mailbox, allKinds, open }) {
  const { key, message, entries } = story;
  const last = /** @type {Entry} */ (entries.at(-1));
  if (entries.length === 1 && (!message || last.kind === "signal")) return aside(key, last);

  const outcome = allKinds ? outcomeOf(story, mailbox) : undefined;
  const lines = linesOf(entries, outcome && ["waiting", "running", "failing"].includes(outcome) ? workerTime() : undefined);
  const whole = lines.reduce((span, { from, to }) => ({ from: Math.min(span.from, from), to: Math.max(span.to, to) }), { from: Infinity, to: 0 });
  const received = entries.find((entry) => entry.kind === "received");
  const trouble = outcome && outcomeTones[outcome] === "bad" && entries.findLast((entry) => entry.error)?.error;
  const gist = trouble || (received?.value ? oneLine(received.value) : received?.cut?.start);
  return h("details", { class: "story", key, open },
    h("summary", {},
      h("span", { class: "outcome" }, outcome ? badge(outcomeTones[outcome] ?? "plain", outcome) : badge("plain", "message")), " ",
      h("span", { class: "gist" }, received && typeOf(received), " ",
        h("bdi", { class: trouble ? "alarm" : "code" }, gist === undefined ? message : clip(visible(gist), gistLength))), " ",
      h("span", { class: "took" }, whole.to > whole.from && format.duration((whole.to - whole.from) / 1000)), " ",
      when(last.time)),
    h("ol", { class: "lines" }, lines.map((line, place) => lineView(line, lines[place - 1], whole, address))),
    h("div", { class: "story-end" },
      h("p", { class: "hint" },
        "Message ", h("a", { class: "code", href: links.address(address, { message }), title: "Show only this message" }, message),
        allKinds && !received && ". Its beginning is older than these entries."),
      last.deadLetterId && last.kind === "dead-letter" && outcome && outcome !== "finished" && retryLetterButton(last.deadLetterId)));
}

/** A repair or a signal, which happens at a moment. @param {string} key @param {Entry} entry */
function aside(key, entry) {
  const { tone, title, words = [] } = describe(entry);
  return h("div", { class: "story aside", key }, h("span", { class: "outcome" }, badge(tone, title.toLowerCase())), " ", phrase(words), when(entry.time));
}

/** @param {Line} line @param {Line | undefined} before @param {{from: number, to: number}} whole @param {Address} address */
function lineView({ entry, from, to, lasts, open }, before, whole, address) {
  const { tone, title, words = [], below } = describe(entry, open ? address : undefined);
  const repeatsError = entry.kind === "dead-letter" && entry.error === before?.entry.error;
  const time = Date.parse(entry.time);
  const task = entry.task !== undefined && entry.kind !== "task" && h("span", { class: "tag" }, `task ${entry.task}`);
  return h("li", { class: open ? `${tone} open` : tone },
    h("time", { datetime: entry.time, title: format.dateAndTime(time) }, format.exactClock(time)), " ",
    h("div", { class: "what" }, phrase([h("b", {}, title), task, ...words]), !repeatsError && below),
    track({ from, to }, whole, tone),
    h("span", { class: "took" }, lasts && (to > from ? format.duration((to - from) / 1000) : "< 1 ms")));
}
