// Tables, and paging through the API's lists.

import { h } from "../lib/dom.js";
import { refresh } from "../lib/poll.js";
import { button } from "./button.js";
import { spoken } from "./parts.js";

/** @import {Content} from "../lib/dom.js" */
/** @import {Cursor, List} from "../lib/api.js" */
/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => Content} cell
 * @property {"name" | "number" | "wide" | "tight" | "buttons" | "choice"} [kind] A row's name is its header.
 * @property {Content} [header] Stands in place of the title.
 */

/**
 * On a narrow screen a table of figures scrolls sideways, and any other becomes a stack of cards.
 * @template Row
 * @param {{label: string, rows: Row[], key: (row: Row, index: number) => string | number, figures?: boolean}} table
 * @param {Column<Row>[]} columns
 */
export function table({ label, rows, key, figures }, columns) {
  const scrolling = figures && { role: "group", "aria-label": label, tabindex: 0 };
  return h("div", { class: figures ? "table" : "table stacking", key: "table", ...scrolling },
    h("table", { "aria-label": label },
      h("thead", {}, h("tr", {}, columns.map(({ title, kind, header }) =>
        h("th", { scope: "col", class: kind }, header ?? (kind === "buttons" ? spoken(title) : title))))),
      h("tbody", {}, rows.map((row, index) =>
        h("tr", { key: key(row, index) }, columns.map(({ title, kind, cell }) =>
          h(kind === "name" ? "th" : "td", { scope: kind === "name" && "row", class: kind, "data-title": title }, cell(row))))))));
}

/** One page of a list, and the way back to the first. @template Item */
export class Pager {
  /** The page, once it has been loaded. @type {Item[] | undefined} */
  items;
  #next = "";
  /** @type {string[]} */
  #trail = [];
  #limit;
  #read;

  /** @param {number} limit @param {(cursor: Cursor, signal: AbortSignal) => Promise<List<Item>>} read */
  constructor(limit, read) {
    this.#limit = limit;
    this.#read = read;
  }

  /** @param {AbortSignal} signal @returns {Promise<void>} */
  async load(signal) {
    const { items, next } = await this.#read({ after: this.#trail.at(-1) ?? "", limit: this.#limit }, signal);
    if (items.length === 0 && !next && this.#trail.pop()) return this.load(signal);
    this.items = items;
    this.#next = next;
  }

  /** Tells whether the list has no other page. */
  get isWhole() {
    return !this.#next && this.#trail.length === 0;
  }

  rewind() {
    this.#trail = [];
  }

  controls() {
    const previous = () => {
      this.#trail.pop();
      return refresh();
    };
    const next = () => {
      if (this.#trail.at(-1) !== this.#next) this.#trail.push(this.#next);
      return refresh();
    };
    return pageControls(this.#trail.length, !!this.#next, (step) => (step < 0 ? previous() : next()));
  }
}

/** @param {number} index Of the page, from 0. @param {boolean} hasNext @param {(step: -1 | 1) => Promise<void> | void} turn */
export function pageControls(index, hasNext, turn) {
  return (index > 0 || hasNext) && h("footer", { key: "pages" },
    h("span", { class: "muted" }, `Page ${index + 1}`),
    h("div", { class: "actions" },
      button("Previous", () => turn(-1), { small: true, disabled: index === 0 }),
      button("Next", () => turn(1), { small: true, disabled: !hasNext })));
}
