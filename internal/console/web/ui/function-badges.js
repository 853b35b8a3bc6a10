// What keeps a function from working, wherever it is named.

import { figures, isServed, summary } from "../lib/figures.js";
import { badge, notice } from "./parts.js";

/** @param {string} type */
export function functionBadges(type) {
  const pause = figures.pauses.get(type);
  const { inFlight, unavailable } = summary(type);
  return [
    pause === "own" && badge("warn", inFlight > 0 ? "pausing" : "paused"),
    pause === "action" && badge("warn", "action paused"),
    unavailable && badge("bad", "endpoint down"),
    !isServed(type) && badge("warn", "not in the module"),
  ];
}

/** @param {string} type */
export function unservedNotice(type) {
  return !isServed(type) && notice("warn", "The module has no such function",
    "No endpoint or agent has this name, so it takes no messages. Check the spelling, or add it to the module.");
}

export const unheardOfAdvice = "This function has no state, and no message since the workers started. A wildcard takes any name, so check its spelling.";
