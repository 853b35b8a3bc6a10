// One address: its state, mailbox and timers, and its run if it is an agent's.

import { showAddress } from "../lib/address.js";
import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { figures, isReserved, isServed, isUnheardOf, summary } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { sendLink } from "../ui/button.js";
import { content, functionLink, message, name, party, prose, typeTag } from "../ui/data.js";
import { unheardOfAdvice, unservedNotice } from "../ui/function-badges.js";
import { badge, empty, heading, notice, panel, when } from "../ui/parts.js";
import { functionPauseNotices, inFlightNotice, pauseButton, retryButton } from "../ui/pauses.js";
import * as repairs from "../ui/repairs.js";
import { addValueButton, deleteValueButton, editValueButton } from "../ui/state-edits.js";
import { Pager, table } from "../ui/table.js";
import { Timeline } from "../ui/timeline.js";
import { live } from "./page.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Mailbox, Timer, Version} from "../lib/api.js" */

const messagesShown = 10;

/** @param {Address} address @returns {import("./page.js").Page} */
export function addressPage(address) {
  /** @type {Map<string, Version> | undefined} */
  let values;
  /** @type {Mailbox | undefined} */
  let mailbox;
  const timers = new Pager(10, (cursor, signal) => api.timers(address, cursor, signal));
  const timeline = new Timeline(address);

  /** @param {AbortSignal} signal */
  const load = async (signal) => {
    const [state, waiting] = await Promise.all([api.state(address, signal), api.mailbox(address, messagesShown, signal), timers.load(signal)]);
    await timeline.load(waiting.running, signal);
    [values, mailbox] = [state, waiting];
  };
  const view = () => {
    if (!values || !mailbox) return top(address, undefined, true);
    const vacant = values.size === 0 && mailbox.messages.length === 0 && mailbox.backlog === 0 && !timers.items?.length;
    const run = timeline.view();
    if (vacant && !isServed(address.type)) return [top(address, mailbox, vacant), unservedNotice(address.type)];
    return [
      top(address, mailbox, vacant),
      unservedNotice(address.type),
      vacant && !run && !isReserved(address.type) && vacantNotice(address),
      ...troubles(address, mailbox),
      run ?? (isAgent(address) && panel("Run", {}, empty("No run is in progress", "The agent’s next message begins one."))),
      !isReserved(address.type) && statePanel(address, values),
      mailboxPanel(address, mailbox),
      !isReserved(address.type) && timersPanel(timers),
    ];
  };
  return { title: showAddress(address), load, ...live(view) };
}

/** @param {Address} address */
function isAgent({ type }) {
  return figures.stats?.module.agents.includes(type);
}

/** @param {Address} address */
function vacantNotice({ type }) {
  return notice("info", "Nothing is stored at this address", [
    "It has no state, waiting messages or timers. ",
    isUnheardOf(type) ? unheardOfAdvice : ["Ids must match exactly, in case and spaces too. ", h("a", { href: links.function(type) }, "See those that have state"), "."],
  ]);
}

/** @param {Address} address @param {Mailbox | undefined} mailbox @param {boolean} vacant It has nothing to purge. */
function top(address, mailbox, vacant) {
  const served = isServed(address.type);
  if (isReserved(address.type)) {
    return heading(name(address.id), {
      below: "These egress records wait behind one of their sender’s that could not be written. Other senders are not held up.",
      badges: mailbox && [mailbox.error && badge("bad", "failing")],
      actions: !vacant && [repairs.purgeButton(address)],
    });
  }
  return heading(name(address.id), {
    above: [h("a", { href: links.addresses }, "Addresses"), h("span", { "aria-hidden": "true" }, "/"), functionLink(address.type)],
    badges: mailbox && [
      mailbox.error && badge("bad", "failing"),
      mailbox.pausedBy.length > 0 && badge("warn", mailbox.inFlight > 0 ? "pausing" : "paused"),
      mailbox.running && badge("info", "running"),
    ],
    actions: mailbox && [
      served && sendLink("Send a message", links.send(address)),
      (served || !vacant || mailbox.paused) && pauseButton(address, mailbox.paused),
      !vacant && repairs.purgeButton(address),
    ],
  });
}

/** @param {Address} address @param {Mailbox} mailbox */
function troubles(address, mailbox) {
  const paused = mailbox.pausedBy.length > 0;
  return [
    mailbox.error && failure(address, mailbox),
    paused && mailbox.inFlight > 0 && inFlightNotice(mailbox.inFlight),
    ...functionPauseNotices(address, mailbox),
  ];
}

/** @param {Address} address @param {Mailbox} mailbox */
function failure(address, { error = "", attempts, retryAt, diverged, outage, pausedBy }) {
  const cause = outage || summary(address.type).unavailable ? "The function’s endpoint is unavailable" : "The first message keeps failing";
  const paused = pausedBy.length > 0;
  const next = retryAt && Date.parse(retryAt) > Date.now() + 500 ? ["The next is ", when(retryAt), "."] : "The next is due.";
  return notice("bad", diverged ? "The first message’s replay differs from its journal" : cause,
    [
      prose(error),
      outage && !diverged && h("p", {}, "No message is suspected, so there is no need to skip one. They go on in order once the endpoint takes calls."),
      diverged && h("p", {}, "No step has run again. Deploy code that takes the steps in the journal, or rerun from where they differ."),
      h("p", { class: "muted" }, `${format.counted(attempts, "attempt")} so far. `, paused ? "None is made while it is paused." : next),
    ],
    [!paused && retryButton(address), diverged && repairs.rerunButton(address)]);
}

/** @param {Address} address @param {Map<string, Version>} values */
function statePanel(address, values) {
  const rows = Array.from(values, ([key, version]) => ({ key, ...version })).sort((a, b) => (a.key < b.key ? -1 : 1));
  return panel("State", { actions: addValueButton(address) },
    rows.length === 0 ? empty("No state") : table({ label: "State", rows, key: (row) => row.key }, [
      { title: "Name", kind: "name", cell: (row) => name(row.key) },
      { title: "Type", kind: "tight", cell: (row) => typeTag(row.value) },
      { title: "Value", kind: "wide", cell: (row) => content(row.value) },
      { title: "Actions", kind: "buttons", cell: ({ key, ...version }) => [
        editValueButton(address, key, version),
        deleteValueButton(address, key, version),
      ] },
    ]));
}

/** @param {Address} address @param {Mailbox} mailbox */
function mailboxPanel(address, { backlog, since, waitingFor, steps, running, messages }) {
  if (messages.length === 0) return panel("Mailbox", {}, empty("No message is waiting"));
  const note = [`${format.count(backlog)} waiting`, since && [", the oldest from ", when(since)], steps > 0 && `. The first has taken ${format.counted(steps, "step")}`];
  const rows = messages.map((waiting, place) => ({ ...waiting, place }));
  const actions = (steps > 0 || running) && sendLink("Signal or query", links.send(address), { small: true });
  const first = { small: true, about: "the first message" };
  return panel("Mailbox", { note, actions },
    waitingFor && h("div", { class: "reason" }, "The first message waits for ", prose(waitingFor)),
    table({ label: "Mailbox", rows, key: (row) => row.place }, [
      { title: "Place", kind: "tight", cell: (row) => h("span", { class: "muted" }, row.place + 1) },
      { title: "From", kind: "tight", cell: (row) => party(row.origin) },
      { title: "Message", kind: "wide", cell: (row) => message(row.message) },
      { title: "Actions", kind: "buttons", cell: (row) => row.place === 0 && [
        steps > 0 && repairs.cancelFirstButton(address, row.id, first),
        repairs.skipButton(address, first),
      ] },
    ]),
    backlog > rows.length && h("footer", { class: "muted" }, `and ${format.count(backlog - rows.length)} more`));
}

/** @param {Pager<Timer>} timers */
function timersPanel(timers) {
  const rows = timers.items ?? [];
  if (rows.length === 0) return panel("Timers", {}, empty("No timer is set"));
  return panel("Timers", { note: "Delayed messages, soonest first" },
    table({ label: "Timers", rows, key: (timer) => `${timer.due} ${timer.target}` }, [
      { title: "Due", kind: "tight", cell: (timer) => when(timer.due) },
      { title: "To", kind: "tight", cell: (timer) => party(timer.target) },
      { title: "Message", kind: "wide", cell: (timer) => message(timer.message) },
      { title: "Token", kind: "tight", cell: (timer) => (timer.token ? name(timer.token) : "–") },
    ]),
    timers.controls());
}
