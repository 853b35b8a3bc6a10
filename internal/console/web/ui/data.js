// Shows what users and their functions wrote: names, values and errors.

import { parseAddress } from "../lib/address.js";
import { h } from "../lib/dom.js";
import { isReserved } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { members } from "../lib/json.js";
import { links } from "../lib/links.js";
import { clip, showName, visible } from "../lib/text.js";
import { draftOf, oneLine, shortType } from "../lib/values.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Excerpt} from "../lib/api.js" */
/** @import {Value} from "../lib/values.js" */

const lineLength = 80;
const proseLength = 240;
const mostFields = 6;
const mostShown = 50_000;
/** The worker’s own types, to which a function replies. */
const callers = new Map([["io.statefun.runtime/reply", "an HTTP call"], ["io.statefun.runtime/journal", "a function’s call"]]);

/** @param {string} text */
export function name(text) {
  return h("bdi", { class: "code" }, clip(showName(text), 300));
}

/** @param {Address} address */
export function addressName({ type, id }) {
  return h("span", { class: "code address" }, h("span", { class: "type" }, name(type), "/"), name(id));
}

/** @param {Address} address @param {string} [message] Leads to that message in the address's history. */
export function addressLink(address, message) {
  return h("a", { href: links.address(address, { message }) }, addressName(address));
}

/** The figures of functions beyond the worker's limit go by "other", which has no page. @param {string} type */
export function functionLink(type) {
  return type.includes("/") ? h("a", { href: links.function(type) }, name(type)) : name(type);
}

/** Shows a sender or a target, which may also be "outside" or a place in a connector's source. @param {string} path @param {string} [message] */
export function party(path, message) {
  let address;
  try {
    address = parseAddress(path);
  } catch {
    return h("span", { class: "muted" }, clip(visible(path), proseLength));
  }
  if (isReserved(address.type)) return h("span", { class: "muted" }, callers.get(address.type) ?? name(address.type));
  // The API encodes these in an address, so this only looks like one.
  return /[ :@]/.test(path) ? h("span", { class: "muted" }, visible(path)) : addressLink(address, message);
}

/** The name stays percent-encoded: a dead letter's egress may be anything that a function made up. @param {string} path */
export function egressName(path) {
  return [name(path), " ", h("span", { class: "tag" }, "egress")];
}

/** @param {Value} value */
export function typeTag(value) {
  return h("span", { class: "tag" }, name(shortType(value.type)), value.base64 !== undefined && ", base64");
}

/** Shows a value on one line, which opens if there is more. @param {Value} value */
export function content(value) {
  const line = oneLine(value);
  if (line.length <= lineLength) return h("bdi", { class: "code value" }, line || h("span", { class: "muted" }, "no bytes"));
  return expandable("code value", clip(line, proseLength), contentBlock(value));
}

/** @param {Value} value */
export function contentBlock(value) {
  const { text } = draftOf(value);
  const rest = text.length - mostShown;
  return h("pre", { class: "block", tabindex: 0 }, clip(text, mostShown), rest > 0 && `\n(and ${format.counted(rest, "more character")})`);
}

/** @param {Value} value */
export function message(value) {
  return h("div", { class: "message" }, typeTag(value), content(value));
}

/** Shows a value from a history, which may have only its start. @param {Excerpt} kept */
export function excerpt({ value, cut }) {
  if (!cut) return value && content(value);
  const start = visible(cut.start);
  return expandable("code value", clip(start.replaceAll("\n", " "), proseLength), h("div", {},
    h("pre", { class: "block", tabindex: 0 }, start, "…"),
    h("p", { class: "hint" }, `The history keeps only the start of this value of ${format.bytes(cut.size)}.`)));
}

/** Shows a JSON object as its first few fields, and any other value as content does. @param {Value} value */
export function fields(value) {
  const all = value.json?.startsWith("{") ? members(value.json) : [];
  if (all.length === 0) return content(value);
  const shown = all.slice(0, mostFields);
  const list = h("span", { class: "members code" }, shown.map(([member, text]) =>
    h("span", {}, h("bdi", { class: "muted" }, clip(showName(member), lineLength / 2), ": "), h("bdi", {}, clip(visible(text), lineLength / 2)), " ")),
  all.length > shown.length && h("span", { class: "muted" }, `and ${format.count(all.length - shown.length)} more`));
  const whole = all.length === shown.length && shown.flat().every((text) => text.length <= lineLength / 2);
  return whole ? list : h("details", {}, h("summary", {}, list), contentBlock(value));
}

/** Shows an error, which opens if it is long or has a stack trace. @param {string} text */
export function prose(text) {
  const whole = visible(text.trim());
  const start = clip(whole.split("\n", 1)[0], proseLength);
  if (start === whole) return h("bdi", { class: "prose" }, whole);
  return expandable("prose", start, h("pre", { class: "block", tabindex: 0 }, clip(whole, mostShown)));
}

/** @param {string} className @param {string} start @param {Node} whole */
function expandable(className, start, whole) {
  return h("details", {}, h("summary", {}, h("bdi", { class: className }, start)), whole);
}
