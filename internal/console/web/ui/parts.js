// The pieces that pages are laid out with.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";

/** @import {Content} from "../lib/dom.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @param {Content} title @param {{above?: Content, badges?: Content, below?: Content, actions?: Content}} [more] */
export function heading(title, { above, badges, below, actions } = {}) {
  return h("header", { class: "heading" },
    h("div", {},
      above && h("p", { class: "crumbs", key: "above" }, above),
      h("div", { class: "title" }, h("h1", {}, title), badges),
      below && h("p", { class: "muted", key: "below" }, below)),
    actions && h("div", { class: "actions", key: "actions" }, actions));
}

/** @param {string} title @param {{note?: Content, actions?: Content}} more @param {...Content} body */
export function panel(title, { note, actions }, ...body) {
  return h("section", { class: "panel", key: title, "aria-label": title, tabindex: -1 },
    h("header", {},
      h("h2", {}, title),
      h("span", { class: "muted" }, note),
      h("div", { class: "actions" }, actions)),
    ...body);
}

/** @param {string} title @param {...Content} advice */
export function empty(title, ...advice) {
  return h("div", { class: "empty", key: "empty" }, h("p", { class: "strong" }, title), advice.length > 0 && h("p", {}, ...advice));
}

/** @param {Tone} tone @param {string} label */
export function badge(tone, label) {
  return h("span", { class: `badge ${tone}` }, label);
}

/** @param {Tone} tone @param {string} title @param {Content} [detail] @param {Content} [actions] */
export function notice(tone, title, detail, actions) {
  return h("div", { class: `notice ${tone}`, key: title },
    h("div", {}, h("p", { class: "strong" }, title), detail && h("div", {}, detail)),
    actions && h("div", { class: "actions" }, actions));
}

/** @param {{label: string, value: string, note?: string, href?: string, tone?: Tone | false}[]} items */
export function tiles(items) {
  return h("ul", { class: "tiles", key: "tiles", "aria-label": "Totals" }, items.map(({ label, value, note, href, tone }) =>
    h("li", { class: tone || "" },
      h(href ? "a" : "div", { href },
        h("span", { class: "label" }, label), " ",
        h("span", { class: "figure" }, value), " ",
        h("span", { class: "note" }, note)))));
}

/** Shows a time by its distance from now, or a dash. @param {string | undefined} iso */
export function when(iso) {
  if (!iso) return "–";
  const time = Date.parse(iso);
  return h("time", { datetime: iso, title: format.dateAndTime(time) }, format.fromNow(time));
}

/** Turns a panel's updates off and on. @param {string} about @param {boolean} on @param {(on: boolean) => void} change */
export function liveSwitch(about, on, change) {
  return h("label", { class: "switch", key: "live" },
    h("input", { type: "checkbox", checked: on, "aria-label": `Live ${about}`, on: { change: () => change(!on) } }), "Live");
}

/**
 * Draws a part of a stretch of time as a bar. All are in milliseconds.
 * @param {{from: number, to: number} | undefined} part
 * @param {{from: number, to: number}} whole
 * @param {Tone} tone
 */
export function track(part, whole, tone) {
  /** @param {number} time */
  const share = (time) => String(Math.min(Math.max(time - whole.from, 0) / Math.max(whole.to - whole.from, 1), 1));
  return h("div", { class: "track" }, part && h("i", { class: tone, style: { "--from": share(part.from), "--to": share(part.to) } }));
}

/** Is read out, but not shown. @param {string} text */
export function spoken(text) {
  return h("span", { class: "spoken" }, text);
}
