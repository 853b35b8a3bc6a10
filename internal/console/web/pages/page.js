// What every page is.

import { h, render } from "../lib/dom.js";

/** @import {Content} from "../lib/dom.js" */
/**
 * @typedef {object} Page
 * @property {string} title
 * @property {Node[]} elements
 * @property {() => void} show Brings the elements up to date with what has been loaded.
 * @property {() => void} [onOpen] Is called each time that the page is put on the screen. Back and Forward bring it as it was left.
 * @property {HTMLElement} [focused] Gets the focus when a link or a form has led to the page.
 * @property {(signal: AbortSignal) => Promise<unknown>} [load] Reads what the page needs beyond the application's figures. The signal
 *   lasts until the page is left or hidden, or all is loaded afresh, so work that goes on after the load can end with it.
 */

/** Returns a part of a page that is drawn again and again. @param {() => Content} view */
export function live(view) {
  const element = h("div", { class: "live" });
  return { elements: [element], show: () => render(element, view()) };
}
