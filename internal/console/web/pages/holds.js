// The parts of the application that have stopped to keep its data right, and their release.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { figures } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { hasStatus } from "../lib/http.js";
import { visible } from "../lib/text.js";
import { adminButton } from "../ui/button.js";
import { name } from "../ui/data.js";
import { ask } from "../ui/dialog.js";
import { subjects } from "../ui/holds.js";
import { explain } from "../ui/messages.js";
import { badge, empty, heading, panel, when } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { live } from "./page.js";

/** @import {Choice, Hold} from "../lib/api.js" */
/** @import {Outcome} from "../ui/messages.js" */

/** @returns {import("./page.js").Page} */
export function holdsPage() {
  return {
    title: "Holds",
    ...live(() => [
      heading("Holds", { below: "A hold loses nothing, and ends by itself if its cause goes away." }),
      figures.holds && panels(figures.holds),
    ]),
  };
}

/** One fault can hold hundreds of partitions, so holds that say the same share a panel. @param {Hold[]} holds */
function panels(holds) {
  if (holds.length === 0) {
    return panel("Held parts", {}, empty("Nothing is held", "A part of the application is listed here when it has stopped because going on could lose, repeat or mix up data."));
  }
  return Array.from(Map.groupBy(holds, ({ kind, reason, choices }) => JSON.stringify([kind, reason, choices])).values(), alikePanel);
}

/** @param {Hold[]} holds They are oldest first, and differ only in id, subject and time. */
function alikePanel(holds) {
  const [{ id, kind, reason, since, choices }] = holds;
  const several = holds.length > 1;
  const title = subjects(holds);
  return panel(title.charAt(0).toUpperCase() + title.slice(1), { note: several ? format.counted(holds.length, "hold") : name(id), actions: badge("bad", kind) },
    h("dl", { class: "facts" },
      h("dt", {}, "Since"), h("dd", {}, format.dateAndTime(Date.parse(since)), " (", when(since), ")"),
      h("dt", {}, "Reason"), h("dd", { class: "prose" }, visible(reason)),
      h("dt", {}, choices.length === 1 ? "Choice" : "Choices"),
      h("dd", { class: "fields" }, choices.map((choice) => h("div", { class: "option", key: choice.name },
        h("p", { class: "prose" }, visible(choice.effect)),
        adminButton(several ? `${choice.name} for all ${format.count(holds.length)}…` : `${choice.name}…`, () => confirmRelease(holds, choice), { tone: "danger" }))))),
    several && h("details", { class: "each" },
      h("summary", {}, "Each hold, to release only some"),
      table({ label: "Holds", rows: holds, key: (hold) => hold.id }, [
        { title: "Subject", kind: "name", cell: (hold) => visible(hold.subject) },
        { title: "Id", kind: "wide", cell: (hold) => name(hold.id) },
        { title: "Since", kind: "tight", cell: (hold) => when(hold.since) },
        { title: "Actions", kind: "buttons", cell: (hold) => choices.map((choice) =>
          adminButton(`${choice.name}…`, () => confirmRelease([hold], choice), { small: true, tone: "danger", about: `for ${visible(hold.subject)}` })) },
      ])));
}

/** Releases only these holds, whatever others begin while the question is open. @param {Hold[]} holds @param {Choice} choice */
function confirmRelease(holds, choice) {
  /** @type {Hold[]} */
  const released = [];
  return ask({
    title: `Release ${subjects(holds)}?`,
    body: [
      h("p", {}, "This ends ", holds.length === 1 ? "the hold" : format.counted(holds.length, "hold"), " with the choice ", name(choice.name), ". It cannot be undone."),
      h("p", { class: "exhibit prose" }, visible(choice.effect)),
    ],
    confirm: `Release with ${choice.name}`,
    decline: "Keep holding",
    danger: true,
    action: () => release(holds, choice, released),
  });
}

/**
 * @param {Hold[]} holds
 * @param {Choice} choice
 * @param {Hold[]} released Gains those that are done, so that a second try after a failure goes on with the rest.
 * @returns {Promise<Outcome>}
 */
async function release(holds, choice, released) {
  const done = () => (released.length > 0 ? `Released ${subjects(released)} with ${choice.name}. ` : "");
  for (const hold of holds.filter((hold) => !released.includes(hold))) {
    try {
      await api.release(hold.id, choice.name);
      released.push(hold);
    } catch (error) {
      if (!hasStatus(error, 404)) throw new Error(done() + explain(error));
    }
  }
  const ended = holds.filter((hold) => !released.includes(hold));
  return ended.length > 0 ? { warning: `${done()}The hold on ${subjects(ended)} had ended already, so this choice was not applied there.` } : done().trim();
}
