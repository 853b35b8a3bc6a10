// The URL of each page. They are fragments, in which a browser leaves any id as it is.

import { addressPath, typePath } from "./address.js";

/** @import {Address} from "./address.js" */

export const links = {
  addresses: "#/addresses",
  failing: "#/failing",
  holds: "#/holds",
  workers: "#/workers",
  /** @param {string} type */
  function: (type) => `#/function/${typePath(type)}`,
  /** @param {Address} address */
  address: (address) => `#/address/${addressPath(address)}`,
  /** @param {string} [type] */
  deadLetters: (type) => (type ? `#/dead-letters/${typePath(type)}` : "#/dead-letters"),
  /** @param {Address} [address] */
  send: (address) => (address ? `#/send/${addressPath(address)}` : "#/send"),
  /** @param {Address} address @param {string} name */
  signal: (address, name) => `#/signal/${addressPath(address)}/${encodeURIComponent(name)}`,
  /** @param {string} [type] */
  waiting: (type) => (type ? `#/waiting/${typePath(type)}` : "#/waiting"),
};
