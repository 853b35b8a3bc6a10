// The delayed messages that an address has set, and those that are set for it.

import { addressPath, parseAddress } from "../lib/address.js";
import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { message, name, party } from "./data.js";
import { empty, panel, when } from "./parts.js";
import { Pager, table } from "./table.js";

/** @import {Address} from "../lib/address.js" */

export class Timers {
  #onlyOwn = false;
  #address;
  #pager;

  /** @param {Address} address */
  constructor(address) {
    this.#address = address;
    this.#pager = new Pager(10, async (cursor, signal) => {
      const page = await api.timers(address, cursor, signal);
      this.#onlyOwn = !!page.onlyOwn;
      return page;
    });
  }

  /** @param {AbortSignal} signal */
  load(signal) {
    return this.#pager.load(signal);
  }

  get isEmpty() {
    return !this.#pager.items?.length;
  }

  view() {
    const caveat = this.#onlyOwn && h("p", { class: "reason warn" }, "Timers that other addresses have set for this one are left out, because not every partition answers.");
    if (this.isEmpty) return panel("Timers", {}, caveat, empty(this.#onlyOwn ? "It has set no timer" : "No timer is set"));
    /** @param {string} path */
    const isHere = (path) => addressPath(parseAddress(path)) === addressPath(this.#address);
    /** @param {string} text */
    const muted = (text) => h("span", { class: "muted" }, text);
    return panel("Timers", { note: "Delayed messages, soonest first" }, caveat,
      table({ label: "Timers", rows: this.#pager.items ?? [], key: (timer) => `${timer.due} ${timer.setBy} ${timer.target}` }, [
        { title: "Due", kind: "tight", cell: (timer) => when(timer.due) },
        // The API names the target as the setter of a message from outside.
        { title: "Set by", kind: "tight", cell: ({ setBy, target }) => (isHere(setBy) ? muted(isHere(target) ? "itself, or outside" : "this address") : party(setBy)) },
        { title: "To", kind: "tight", cell: ({ target }) => (isHere(target) ? muted("this address") : party(target)) },
        { title: "Message", kind: "wide", cell: (timer) => message(timer.message) },
        { title: "Token", kind: "tight", cell: (timer) => (timer.token ? name(timer.token) : "–") },
      ]),
      this.#pager.controls());
  }
}
