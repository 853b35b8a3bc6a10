// The end of an address's stream, as it grows.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { refresh } from "../lib/poll.js";
import { visible } from "../lib/text.js";
import { stringType } from "../lib/values.js";
import { content, message } from "./data.js";
import { cause } from "./messages.js";
import { badge, empty, liveSwitch, panel } from "./parts.js";

/** @import {Value} from "../lib/values.js" */

const longestText = 2000;

/** @param {import("../lib/tail.js").Tail} tail */
export function streamPanel(tail) {
  const { events, draft, count, missed, failure, live } = tail;
  const note = count > events.length ? `The last ${format.count(events.length)} of ${format.counted(count, "event")}` : count > 0 && format.counted(count, "event");
  const actions = liveSwitch("stream", live, (on) => {
    tail.setLive(on);
    if (on) refresh();
  });
  return panel("Stream", { note, actions },
    live && !!failure && h("p", { class: "reason warn", key: "failure" }, `Not connected. ${cause(failure)} The console keeps trying.`),
    missed && h("p", { class: "reason warn", key: "missed" }, "Some events expired or were purged before they were read. This is what the worker still has."),
    tail.isEmpty ? empty("No event in the last hour") : h("div", { class: "tail", key: "tail", role: "group", "aria-label": "Events", tabindex: 0 },
      h("ol", {},
        events.map(({ number, value }) => h("li", { key: number }, h("span", { class: "ordinal" }, number), eventView(value))),
        draft && h("li", { key: "draft", class: "draft" }, badge("info", "draft"), text(draft)))));
}

/** @param {Value} value */
function eventView(value) {
  if (value.type !== stringType || !value.value) return message(value);
  return value.value.length > longestText || value.value === '""' ? content(value) : text(JSON.parse(value.value));
}

/** @param {string} published */
function text(published) {
  return h("bdi", { class: "prose" }, visible(published));
}
