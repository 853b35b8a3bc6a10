// Finds the page that a URL's fragment names. No page acts on its URL alone: any site may link to one.

import { parseAddress, parseType } from "./lib/address.js";
import { h } from "./lib/dom.js";
import { addressPage } from "./pages/address.js";
import { addressesPage } from "./pages/addresses.js";
import { deadLettersPage } from "./pages/dead-letters.js";
import { failingPage } from "./pages/failing.js";
import { flowPage } from "./pages/flow.js";
import { functionPage } from "./pages/function.js";
import { holdsPage } from "./pages/holds.js";
import { overviewPage } from "./pages/overview.js";
import { sendPage } from "./pages/send.js";
import { waitingPage } from "./pages/waiting.js";
import { workersPage } from "./pages/workers.js";
import { heading } from "./ui/parts.js";

/** @import {Page} from "./pages/page.js" */

/** Each has the link that it is under in the navigation. @type {[string, {under: string, open: (rest: string, parameter: (name: string) => string) => Page}][]} */
const routes = [
  ["", { under: "#/", open: overviewPage }],
  ["flow", { under: "#/flow", open: (rest) => flowPage(rest && parseType(rest)) }],
  ["addresses", { under: "#/addresses", open: addressesPage }],
  ["function", { under: "#/addresses", open: (rest, parameter) => functionPage(parseType(rest), { prefix: parameter("prefix"), where: parameter("where") }) }],
  ["address", { under: "#/addresses", open: (rest, parameter) => addressPage(parseAddress(rest), { message: parameter("message"), kind: parameter("kind") }) }],
  ["waiting", { under: "#/waiting", open: (rest) => waitingPage(rest && parseType(rest)) }],
  ["holds", { under: "#/holds", open: holdsPage }],
  ["failing", { under: "#/failing", open: failingPage }],
  ["dead-letters", { under: "#/dead-letters", open: (rest) => deadLettersPage(rest && parseType(rest)) }],
  ["workers", { under: "#/workers", open: workersPage }],
  ["send", { under: "#/send", open: (rest) => sendPage(rest ? parseAddress(rest) : undefined) }],
  ["signal", { under: "#/send", open: signalPage }],
];

/** @param {string} rest An address, and then the signal's name. */
function signalPage(rest) {
  const slash = rest.lastIndexOf("/");
  return sendPage(parseAddress(rest.slice(0, slash)), decodeURIComponent(rest.slice(slash + 1)));
}

/** @param {string} fragment @returns {{page: Page, under?: string}} */
export function route(fragment) {
  const [path] = fragment.split("?", 1);
  const query = new URLSearchParams(fragment.slice(path.length));
  const [, name = "", ...rest] = path.split("/");
  const found = new Map(routes).get(name);
  try {
    return found ? { page: found.open(rest.join("/"), (parameter) => query.get(parameter) ?? ""), under: found.under } : { page: missingPage() };
  } catch (error) {
    if (error instanceof URIError) return { page: missingPage("Write %25 for a percent sign in the link.") };
    return { page: missingPage(/** @type {Error} */ (error).message) };
  }
}

/** @param {string} [reason] @returns {Page} */
function missingPage(reason = "The link may be cut short.") {
  const below = [reason, " ", h("a", { href: "#/" }, "Go to the overview"), "."];
  return { title: "No such page", elements: [heading("No such page", { below })], show() {} };
}
