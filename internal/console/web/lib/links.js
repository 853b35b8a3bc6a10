// The URL of each page. They are fragments, in which a browser leaves any id as it is.

import { addressPath, typePath } from "./address.js";

/** @import {Address} from "./address.js" */

/** Leaves out the parameters that are empty. @param {string} path @param {Record<string, string | undefined>} parameters */
function withQuery(path, parameters) {
  const given = Object.entries(parameters).flatMap(([name, value]) => (value ? [`${name}=${encodeURIComponent(value)}`] : []));
  return given.length > 0 ? `${path}?${given.join("&")}` : path;
}

export const links = {
  addresses: "#/addresses",
  failing: "#/failing",
  holds: "#/holds",
  workers: "#/workers",
  /** @param {string} type @param {{prefix?: string, where?: string}} [search] */
  function: (type, search = {}) => withQuery(`#/function/${typePath(type)}`, search),
  /** @param {Address} address @param {{message?: string, kind?: string}} [filter] For its history. */
  address: (address, filter = {}) => withQuery(`#/address/${addressPath(address)}`, filter),
  /** @param {string} [type] */
  flow: (type) => (type ? `#/flow/${typePath(type)}` : "#/flow"),
  /** @param {string} [type] */
  deadLetters: (type) => (type ? `#/dead-letters/${typePath(type)}` : "#/dead-letters"),
  /** @param {Address} [address] */
  send: (address) => (address ? `#/send/${addressPath(address)}` : "#/send"),
  /** @param {Address} address @param {string} name */
  signal: (address, name) => `#/signal/${addressPath(address)}/${encodeURIComponent(name)}`,
  /** @param {string} [type] */
  waiting: (type) => (type ? `#/waiting/${typePath(type)}` : "#/waiting"),
};
