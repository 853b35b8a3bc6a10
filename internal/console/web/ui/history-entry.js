// Puts one entry of a history into words.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { shortType } from "../lib/values.js";
import { egressName, excerpt, name, party, prose, typeTag } from "./data.js";
import { when } from "./parts.js";
import { describeWait } from "./waits.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Change, Entry, Excerpt, Send} from "../lib/api.js" */
/** @import {Content, Leaf} from "../lib/dom.js" */
/** @import {Tone} from "./parts.js" */
/** @typedef {{tone: Tone, title: string, words?: (Leaf | Leaf[])[], below?: Content}} Description */

const effectsShown = 6;
// After this many failures in a row, a history keeps only some.
const failuresKept = 10;

/** @type {Record<string, Tone>} */
export const outcomeTones = {
  finished: "good", committed: "good", failed: "bad", failing: "bad", "dead letter": "bad", cancelled: "warn", waiting: "info", running: "info",
};

/** @type {Record<string, string>} */
const repairs = {
  set: "set", delete: "deleted", skip: "skipped the message", cancel: "cancelled the message", pause: "paused the address",
  resume: "resumed the address", retry: "had it retried at once", rerun: "had its steps run again", "purge-messages": "purged",
  "retry-dead-letter": "retried the dead letter", "delete-dead-letter": "deleted the dead letter",
};

/** @type {Record<string, string>} */
const sendVerbs = { message: "sent to", call: "called", signal: "signalled", timer: "timer for", reply: "replied", egress: "wrote to", event: "published" };

/** @param {Entry} entry @param {Address} [waitingAt] The address, if the entry is a wait that still goes on. @returns {Description} */
export function describe(entry, waitingAt) {
  const { kind, name: subject = "", origin = "", error, attempts = 0, status = "", waits = [], more = 0 } = entry;
  const why = error && h("div", { class: "error" }, prose(error));
  switch (kind) {
    case "received":
      return { tone: "plain", title: "Received", words: [["from ", party(origin)], typeOf(entry), excerpt(entry)] };
    case "signal":
      return { tone: "info", title: "Signal", words: [name(subject), ["from ", party(origin)], excerpt(entry)] };
    case "step":
      return { tone: error ? "bad" : "good", title: "Step", words: [name(subject), ...result(entry)], below: why };
    case "wait": {
      const all = waits.map((wait, place) => [place > 0 && "or ", ...(wait.due && !waitingAt ? [pastTimer(entry, wait.due)] : describeWait(wait, waitingAt))]);
      return { tone: "info", title: waitingAt ? "Waiting for" : "Waited for", words: [...all, more > 0 && `or one of ${format.count(more)} more`] };
    }
    case "resumed":
      return { tone: error ? "warn" : "info", title: "Resumed", words: [waits[0] && ["by ", ...describeWait({ ...waits[0], due: undefined })], ...result(entry)], below: why };
    case "failed":
      return { tone: "bad", title: "Failed", words: [attempts > 1 && `${attempts >= failuresKept ? "at least " : ""}${format.count(attempts)} times in a row`], below: why };
    case "committed":
      return { tone: "good", title: "Committed", words: [commitNote(entry)], below: effects(entry) };
    case "dead-letter":
      return { tone: "bad", title: "Dead letter", below: why };
    case "task":
      return { tone: outcomeTones[status] ?? "plain", title: `Task ${entry.task} ${status}`, words: taskWords(entry), below: why };
    case "run":
      return { tone: outcomeTones[status] ?? "plain", title: `Run ${status}`, words: [format.counted(entry.tasks ?? 0, "task")], below: why };
    case "repair": {
      const removed = subject === "purge-messages" && format.counted(entry.removed ?? 0, "waiting message");
      const target = entry.state !== undefined && name(entry.state);
      return { tone: "warn", title: "Operator", words: [repairs[subject] ?? subject, removed, target, (entry.value || entry.cut) && "to", excerpt(entry)] };
    }
    default:
      return { tone: "plain", title: kind };
  }
}

/** Sets words side by side, where a long value takes the rest of the line. @param {(Leaf | Leaf[])[]} words */
export function phrase(words) {
  return h("div", { class: "phrase" }, words.filter(Boolean).map((word) => [word instanceof HTMLDetailsElement ? word : h("span", {}, word), " "]));
}

/** @param {Excerpt} kept */
export function typeOf({ value, cut }) {
  const whole = value ?? cut;
  return whole && typeTag(whole);
}

/** @param {Entry} wait @param {string} due */
function pastTimer({ time }, due) {
  return `a timer of ${format.duration((Date.parse(due) - Date.parse(time)) / 1000)}`;
}

/** @param {Excerpt} kept */
function result(kept) {
  return kept.value || kept.cut ? [h("span", { class: "muted" }, "gave"), excerpt(kept)] : [];
}

/** @param {Entry} entry */
function taskWords({ name: action = "", event = "", attempts = 0, steps = 0 }) {
  const counts = [attempts > 1 && format.counted(attempts, "attempt"), steps > 0 && format.counted(steps, "step")];
  return [name(action), ["on ", name(shortType(event))], h("span", { class: "muted" }, counts.filter(Boolean).join(", "))];
}

/** @param {Entry} entry */
function commitNote({ batch = 0, changes, sends }) {
  const note = batch > 1 ? `in a batch of ${format.count(batch)}, whose last message lists the effects of all` : !changes && !sends && "with no effects";
  return note && h("span", { class: "muted" }, note);
}

/** @param {Entry} entry */
function effects({ changes = [], sends = [], more = 0 }) {
  const all = [...changes.map(change), ...sends.map(send)].map(phrase);
  const rest = all.splice(effectsShown);
  return [
    all,
    rest.length > 0 && h("details", {}, h("summary", { class: "muted" }, `${format.count(rest.length)} more`), rest),
    more > 0 && h("p", { class: "muted" }, `and ${format.count(more)} that the history leaves out`),
  ];
}

/** @param {string} text */
const verb = (text) => h("span", { class: "verb" }, text);

/** @param {Change} changed */
function change(changed) {
  return changed.deleted ? [verb("deleted"), name(changed.name)] : [verb("set"), name(changed.name), h("span", { class: "muted" }, "to"), excerpt(changed)];
}

/** @param {Send} sent */
function send(sent) {
  const { kind, target, message, name: subject, due } = sent;
  return [
    verb(sendVerbs[kind] ?? kind),
    target && party(target, message),
    subject && (kind === "egress" ? egressName(subject) : name(subject)),
    due && ["due ", when(due)],
    excerpt(sent),
  ];
}
