// One function: its figures, and the ids that have state.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { figures, isServed, isUnheardOf, summary } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { readName, showName } from "../lib/text.js";
import { name } from "../ui/data.js";
import { field, searchForm, textInput } from "../ui/fields.js";
import { functionBadges, unheardOfAdvice, unservedNotice } from "../ui/function-badges.js";
import { FunctionCharts } from "../ui/function-charts.js";
import { badge, empty, heading, panel, tiles } from "../ui/parts.js";
import { inFlightNotice, pauseFunctionButton } from "../ui/pauses.js";
import { purgeBacklogButton } from "../ui/repairs.js";
import { Pager } from "../ui/table.js";
import { live } from "./page.js";

/** @param {string} type @returns {import("./page.js").Page} */
export function functionPage(type) {
  /** @type {boolean | undefined} */
  let paused;
  const ids = new Pager(60, (cursor, signal) => api.ids(type, cursor, signal));
  const id = textInput({ required: true });

  const top = live(() => {
    const now = summary(type);
    return [
      heading(name(type), {
        above: h("a", { href: links.addresses }, "Addresses"),
        badges: [
          figures.stats?.module.agents.includes(type) && badge("plain", "agent"),
          ...functionBadges(type),
        ],
        actions: [
          h("a", { class: "button", href: links.waiting(type) }, "Waiting"),
          h("a", { class: "button", href: links.deadLetters(type) }, "Dead letters"),
          paused !== undefined && (paused || isServed(type)) && pauseFunctionButton(type, paused),
          now.backlog > 0 && purgeBacklogButton(type),
        ],
      }),
      unservedNotice(type),
      paused && now.inFlight > 0 && inFlightNotice(now.inFlight),
      tiles([
        { label: "Throughput", value: format.rate(now.messageRate), note: "messages a second" },
        { label: "Failures", value: format.rate(now.failureRate), note: "calls a second", tone: !!now.failureRate && "bad" },
        { label: "Median call", value: format.duration(now.median), note: "last 10 seconds" },
        { label: "99th percentile", value: format.duration(now.tail), note: "last 10 seconds" },
        { label: "In flight", value: format.count(now.inFlight), note: now.runs ? format.counted(now.runs, "run") : "calls" },
        { label: "Backlog", value: format.count(now.backlog), note: now.oldestWait ? `oldest ${format.duration(now.oldestWait)}` : "messages waiting" },
      ]),
      charts.view([type]),
    ];
  });
  const charts = new FunctionCharts(top.show);
  const list = live(() => ids.items && [
    ids.items.length === 0
      ? empty("No id has state", isUnheardOf(type) ? unheardOfAdvice : "An address is listed once its function stores a value.")
      : h("ul", { class: "link-grid" }, ids.items.map((id) => h("li", { key: id }, h("a", { href: links.address({ type, id }) }, name(id))))),
    ids.controls(),
  ]);

  /** @param {AbortSignal} signal */
  const loadPaused = async (signal) => {
    // Every mailbox tells whether its function is paused, whether or not it has ever had a message.
    paused = (await api.mailbox({ type, id: "" }, 1, signal)).functionPaused;
  };
  const search = searchForm("Open", () => links.address({ type, id: readName(id.value) }), field("Id", id));
  return {
    title: showName(type),
    elements: [...top.elements, panel("Ids with state", { actions: search }, list.elements)],
    load: (signal) => Promise.all([ids.load(signal), loadPaused(signal)]),
    show() {
      top.show();
      list.show();
    },
  };
}
