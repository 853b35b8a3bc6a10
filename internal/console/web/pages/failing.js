// What is not moving: addresses that are being retried, and all that is paused.

import { parseAddress, parseType, showAddress } from "../lib/address.js";
import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { figures } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { showName } from "../lib/text.js";
import { addressLink, functionLink, prose } from "../ui/data.js";
import { badge, empty, heading, panel, when } from "../ui/parts.js";
import { pauseButton, pauseFunctionButton } from "../ui/pauses.js";
import { skipButton } from "../ui/repairs.js";
import { Pager, table } from "../ui/table.js";
import { live } from "./page.js";

/** @import {Failing, Paused} from "../lib/api.js" */

/** @returns {import("./page.js").Page} */
export function failingPage() {
  const failing = new Pager(25, api.failing);
  const paused = new Pager(25, api.paused);
  return {
    title: "Failing and paused",
    load: (signal) => Promise.all([failing.load(signal), paused.load(signal)]),
    ...live(() => [
      heading("Failing and paused", { below: "These keep their messages, in order. Other addresses are not held up." }),
      failingPanel(failing),
      pausedPanel(paused),
    ]),
  };
}

/** @param {Pager<Failing>} pager */
function failingPanel(pager) {
  if (!pager.items) return null;
  if (pager.items.length === 0) return panel("Failing", {}, empty("Nothing is failing", "An address is listed here, with its error, while it is being retried."));
  const rows = pager.items.map((item) => ({ ...item, target: parseAddress(item.address) }));
  return panel("Failing", { note: figures.status && format.counted(figures.status.failing, "address", "addresses") },
    table({ label: "Failing addresses", rows, key: (row) => row.address }, [
      { title: "Address", kind: "name", cell: (row) => addressLink(row.target) },
      { title: "Last error", kind: "wide", cell: (row) => [row.outage && h("div", {}, badge("bad", "endpoint unavailable")), prose(row.error)] },
      { title: "Attempts", kind: "number", cell: (row) => format.count(row.attempts) },
      { title: "Backlog", kind: "number", cell: (row) => format.count(row.backlog) },
      { title: "Next attempt", kind: "number", cell: (row) => (row.retryAt && Date.parse(row.retryAt) < Date.now() ? "due" : when(row.retryAt)) },
      { title: "Actions", kind: "buttons", cell: ({ target }) => skipButton(target, { small: true, about: `the first message of ${showAddress(target)}` }) },
    ]),
    pager.controls());
}

/** @param {Pager<Paused>} pager */
function pausedPanel(pager) {
  if (!pager.items) return null;
  if (pager.items.length === 0) return panel("Paused", {}, empty("Nothing is paused", "You can pause an address or a function on its own page."));
  return panel("Paused", {},
    table({ label: "Paused", rows: pager.items, key: (row) => row.target }, [
      { title: "Target", kind: "name", cell: (row) => (row.wholeFunction ? functionLink(parseType(row.target)) : addressLink(parseAddress(row.target))) },
      { title: "Scope", kind: "wide", cell: scope },
      { title: "Actions", kind: "buttons", cell: resumeButton },
    ]),
    pager.controls());
}

/** @param {Paused} paused */
function scope({ wholeFunction, agents = [] }) {
  if (!wholeFunction) return "This address";
  return ["Every address of the function", ...agents.flatMap((agent) => [", and of the agent ", functionLink(parseType(agent))])];
}

/** @param {Paused} paused */
function resumeButton({ target, wholeFunction }) {
  if (wholeFunction) return pauseFunctionButton(parseType(target), true, { small: true, about: showName(parseType(target)) });
  return pauseButton(parseAddress(target), true, { small: true, about: showAddress(parseAddress(target)) });
}
