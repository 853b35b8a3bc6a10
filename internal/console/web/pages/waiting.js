// The invocations that are at a step or a wait, with the ways to let each go on.

import { parseAddress, readType, showAddress } from "../lib/address.js";
import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { sendLink } from "../ui/button.js";
import { addressLink, name, prose } from "../ui/data.js";
import { field, functionInput, searchForm } from "../ui/fields.js";
import { badge, empty, heading, panel, when } from "../ui/parts.js";
import { cancelFirstButton } from "../ui/repairs.js";
import { Pager, table } from "../ui/table.js";
import { describeWait } from "../ui/waits.js";
import { live } from "./page.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Invocation} from "../lib/api.js" */
/** @typedef {Invocation & {target: Address}} Row */

/** @param {string} type The function or agent to filter by, or empty. @returns {import("./page.js").Page} */
export function waitingPage(type) {
  const pager = new Pager(25, (cursor, signal) => api.waiting(type, cursor, signal));
  const list = live(() => pager.items && panel("Invocations", {}, invocations(pager.items, type), pager.controls()));
  const filter = functionInput(type);
  const search = searchForm("Filter", () => links.waiting(filter.value.trim() && readType(filter.value)), field("Function or agent", filter));
  return {
    title: "Waiting",
    elements: [heading("Waiting", { below: "Each keeps its address from other messages. Signals and queries still get through.", actions: search }), ...list.elements],
    load: (signal) => pager.load(signal),
    show: list.show,
    onOpen: () => search.reset(),
  };
}

/** @param {Invocation[]} items @param {string} type */
function invocations(items, type) {
  if (items.length === 0) {
    return empty(type ? "None for this function or agent" : "Nothing is waiting", "An invocation is listed here from its first step or wait until it ends.");
  }
  const rows = items.map((item) => ({ ...item, target: parseAddress(item.address) }));
  return table({ label: "Waiting invocations", rows, key: (row) => `${row.address} ${row.task}` }, [
    { title: "Address", kind: "name", cell: (row) => [
      h("div", { class: "beside" }, addressLink(row.target), row.cancelled && badge("warn", "cancelled")),
      row.action && h("div", { class: "detail" }, `Task ${row.task}, `, name(row.action)),
    ] },
    { title: "Waits for", kind: "wide", cell: waits },
    { title: "Since", kind: "number", cell: (row) => when(row.since) },
    { title: "Actions", kind: "buttons", cell: actions },
  ]);
}

/** @param {Row} row */
function waits({ waits: all, moreWaits, waitingFor, target }) {
  if (all.length === 0) return prose(waitingFor);
  return [
    all.map((wait, place) => h("div", {}, place > 0 && "or ", describeWait(wait, target))),
    !!moreWaits && h("div", { class: "muted" }, `or one of ${format.count(moreWaits)} more`),
  ];
}

/** @param {Row} row */
function actions({ target, message, cancelled }) {
  return [
    sendLink("Signal or query", links.send(target), { small: true, about: showAddress(target) }),
    !cancelled && cancelFirstButton(target, message, { small: true, about: `the first message of ${showAddress(target)}` }),
  ];
}
