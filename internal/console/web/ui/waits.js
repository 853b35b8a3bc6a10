// Says what an invocation waits for.

import { h } from "../lib/dom.js";
import { links } from "../lib/links.js";
import { name, party } from "./data.js";
import { when } from "./parts.js";

/**
 * @param {import("../lib/api.js").Wait} wait
 * @param {import("../lib/address.js").Address} [address] Where it still waits. A signal's name then links to the form that sends it.
 */
export function describeWait({ kind, name: subject = "", due }, address) {
  if (kind === "timer") return due ? ["a timer, due ", when(due)] : ["a timer"];
  if (kind === "call") return ["the reply from ", party(subject)];
  const link = kind === "signal" && address && h("a", { href: links.signal(address, subject), title: "Send this signal" }, name(subject));
  return [`the ${kind} `, link || name(subject)];
}
