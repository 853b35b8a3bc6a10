// An address's history: the story of each message, and the filters.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { History } from "../lib/history.js";
import { links } from "../lib/links.js";
import { refresh } from "../lib/poll.js";
import { storiesOf } from "../lib/stories.js";
import { button } from "./button.js";
import { textInput } from "./fields.js";
import { empty, liveSwitch, panel } from "./parts.js";
import { storyView } from "./story.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Mailbox} from "../lib/api.js" */

const kinds = new Map(Object.entries({
  "": "All kinds", received: "Messages", signal: "Signals", step: "Steps", wait: "Waits", resumed: "Ends of waits", failed: "Failures",
  committed: "Commits", "dead-letter": "Dead letters", task: "Tasks", run: "Runs", repair: "Repairs",
}));
const openAtFirst = 2;
const keptByDefault = "By default it keeps the messages that took a step, waited, ran as an agent or failed, and every signal and repair, for 24 hours.";

export class HistoryPanel {
  /** The address has no entries, whatever the filter. */
  isEmpty = true;
  #address;
  #filter;
  #history;
  #redraw;

  /** @param {Address} address @param {{message: string, kind: string}} filter @param {() => void} redraw */
  constructor(address, { message, kind }, redraw) {
    this.#address = address;
    this.#filter = { message, kind: kinds.has(kind) ? kind : "" };
    this.#history = new History(address, this.#filter);
    this.#redraw = redraw;
  }

  /** @param {AbortSignal} signal */
  async load(signal) {
    await this.#history.loadNewest(signal);
    const filtered = this.#filter.message || this.#filter.kind;
    this.isEmpty = !this.#history.entries?.length && (!filtered || (await api.history(this.#address, { limit: 1 }, signal)).items.length === 0);
  }

  /** Drops the entries that have been loaded. */
  forget() {
    this.#history = new History(this.#address, this.#filter);
  }

  /** @param {Mailbox} mailbox */
  view(mailbox) {
    const { entries, hasOlder, live } = this.#history;
    const { message, kind } = this.#filter;
    const stories = storiesOf(entries ?? []);
    const all = message && h("a", { href: links.address(this.#address) }, "Show all messages");
    const older = async () => {
      await this.#history.loadOlder();
      this.#redraw();
    };
    return panel("History", { note: live ? all || "Newest message first" : "Not taking in new entries", actions: this.#controls() },
      entries?.length === 0 && this.#explanation(mailbox),
      stories.map((story, place) => storyView(story, { address: this.#address, mailbox, allKinds: !kind, open: !!kind || place < openAtFirst })),
      hasOlder && h("footer", {},
        h("span", { class: "muted" }, format.counted(entries?.length ?? 0, "entry", "entries")),
        h("div", { class: "actions" }, button("Load older", older, { small: true }))));
  }

  #controls() {
    /** @param {Event} event */
    const chosen = (event) => /** @type {HTMLInputElement | HTMLSelectElement} */ (event.target).value.trim();
    /** @param {Event} event */
    const setKind = (event) => {
      this.#filter = { ...this.#filter, kind: chosen(event) };
      history.replaceState(history.state, "", links.address(this.#address, this.#filter));
      this.forget();
      refresh();
    };
    /** @param {Event} event */
    const setMessage = (event) => {
      const message = chosen(event);
      // Back brings this page again, with the filter that it had.
      /** @type {HTMLInputElement} */ (event.target).value = this.#filter.message;
      location.hash = links.address(this.#address, { ...this.#filter, message });
    };
    return [
      textInput({ class: "compact", "aria-label": "Only this message", placeholder: "message id", value: this.#filter.message, on: { change: setMessage } }),
      h("select", { class: "compact", "aria-label": "Kind of entry", on: { change: setKind } },
        Array.from(kinds, ([value, label]) => h("option", { value, selected: value === this.#filter.kind }, label))),
      liveSwitch("history", this.#history.live, (live) => {
        this.#history.setLive(live);
        this.#redraw();
        refresh();
      }),
    ];
  }

  /** @param {Mailbox} mailbox */
  #explanation({ messages }) {
    const { message, kind } = this.#filter;
    const setting = ["To keep every message, give the endpoint ", h("code", { class: "code" }, "history: {all: true}"), "."];
    if (kind && !this.isEmpty) return empty("No entry of this kind", message ? "This message has none." : "Choose “All kinds” to see the others.");
    if (!message) return empty("The history is empty", keptByDefault, " ", setting);
    if (messages.some(({ id }) => id === message)) return empty("This message is still in the mailbox", "It has no entry before its first call has ended.");
    return empty("This message is not in the history",
      "It is still on its way, has expired, or was applied without a step, a wait or a failure, which by default leaves no entry. ", setting);
  }
}
