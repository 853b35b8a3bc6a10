// Opens pages, and keeps the open one and the frame around it up to date.

import { byId, h, render } from "./lib/dom.js";
import { figures, forgetFigures, functionNames, loadFunctions, loadStats, loadStatus } from "./lib/figures.js";
import * as format from "./lib/format.js";
import { hasStatus, Problem } from "./lib/http.js";
import { links } from "./lib/links.js";
import { refresh, startPolling } from "./lib/poll.js";
import { guardPresses } from "./lib/presses.js";
import { learnRights } from "./lib/rights.js";
import { showName } from "./lib/text.js";
import { Visits } from "./lib/visits.js";
import { route } from "./router.js";
import { button } from "./ui/button.js";
import { holdsBanner, subjects } from "./ui/holds.js";
import { clearToast, explain, toast } from "./ui/messages.js";
import { notice } from "./ui/parts.js";
import { themeChoice } from "./ui/theme.js";
import { askForToken, tokenButtons, watchAccess } from "./ui/token.js";

/**
 * Something that is loaded again and again.
 * @typedef {object} Source
 * @property {(signal: AbortSignal) => Promise<unknown> | undefined} load
 * @property {unknown} [failure] Why the last load failed, if it did.
 * @property {boolean} [overdue] The load under way is slow, as when a partition is between owners.
 * @property {number} [freshAt] When a load last succeeded.
 */
/** @typedef {ReturnType<typeof route> & {source: Source, scrollY: number}} Visit */

const overdueMillis = 4000;
/** @type {Visits<Visit>} */
const visits = new Visits();
/** @type {Visit} */
let visit;
/** @type {Source[]} */
const frameSources = [{ load: loadStats }, { load: loadStatus }, { load: loadFunctions }];
/** The worker has refused the token, or wants one. */
let signedOut = false;

function open() {
  visit = visits.enter(() => {
    const found = route(location.hash);
    return { ...found, source: { load: (signal) => found.page.load?.(signal) }, scrollY: 0 };
  });
  Object.assign(visit.source, { failure: undefined, overdue: false });
  visit.page.onOpen?.();
  byId("page").replaceChildren(...visit.page.elements);
  for (const link of byId("navigation").querySelectorAll("a")) link.ariaCurrent = link.hash === visit.under ? "page" : null;
  show();
}

/** @param {Source} source @param {AbortSignal} signal */
async function load(source, signal) {
  const timer = setTimeout(() => {
    source.overdue = true;
    show();
  }, overdueMillis);
  // The rights come first, so that no button is offered and then taken away.
  const failure = await learnRights().then(() => source.load(signal)).then(() => undefined, (/** @type {unknown} */ error) => error);
  clearTimeout(timer);
  if (signal.aborted) return false;
  Object.assign(source, { failure, overdue: false }, !failure && { freshAt: Date.now() });
  show();
  // Anything else is a fault of the page's own.
  if (failure instanceof TypeError) reportError(failure);
  return !failure;
}

/** Sums up the sources. The oldest of those that are behind says how old the page may be. */
function health() {
  const sources = [visit.source, ...frameSources];
  const behind = sources.filter((source) => source.failure || source.overdue);
  return {
    trouble: sources.find((source) => source.failure)?.failure,
    overdue: sources.some((source) => source.overdue),
    live: frameSources.every((source) => source.freshAt),
    freshAt: Math.min(...behind.map((source) => source.freshAt ?? Infinity)),
  };
}

function show() {
  const { stats, status, holds } = figures;
  document.title = [!signedOut && visit.page.title, stats?.app ?? "statefun"].filter(Boolean).join(" · ");
  render(byId("app"), stats?.app !== "statefun" && stats?.app);
  render(byId("waiting-count"), !!status?.waiting && format.brief(status.waiting));
  render(byId("hold-count"), !!holds?.length && format.brief(holds.length));
  render(byId("failing-count"), !!status?.failing && format.brief(status.failing));
  render(byId("dead-letter-count"), !!status?.deadLetters && format.brief(status.deadLetters));
  render(byId("functions"), functionNames().filter((type) => type.includes("/")).map((type) => h("option", { key: type, value: showName(type) })));
  render(byId("connection"), connection());
  render(byId("token"), tokenButtons());
  render(byId("holds"), holdsBanner(location.hash !== links.holds));
  render(byId("trouble"), troubleNotice());
  byId("page").hidden = signedOut;
  visit.page.show();
}

function connection() {
  const { trouble, overdue, live } = health();
  if (signedOut) return h("span", { class: "signal warn" }, "Signed out");
  if (holdIn(trouble)) return h("span", { class: "signal warn" }, "Partly held");
  if (trouble) return h("span", { class: "signal bad" }, hasStatus(trouble, 0) ? "Disconnected" : "Not up to date");
  if (overdue) return h("span", { class: "signal warn" }, "Waiting");
  return h("span", { class: live ? "signal good" : "signal plain" }, live ? "Live" : "Connecting");
}

function troubleNotice() {
  if (signedOut) return notice("warn", "This worker needs a token", null, button("Enter token", askForToken));
  const { trouble, overdue } = health();
  if (!trouble) return overdue && notice("warn", "The worker is slow to answer", `It may be waiting for another worker.${age()}`);
  if (holdIn(trouble)) return heldNotice(trouble);
  const passing = trouble instanceof Problem && (trouble.status === 0 || trouble.status >= 500);
  const title = hasStatus(trouble, 0) ? "The worker is away" : "This page could not be loaded";
  return notice("bad", title, explain(trouble) + (passing ? `${age()} The console keeps trying.` : ""));
}

/** Returns the id of the hold that refused a request, if one did. @param {unknown} error */
function holdIn(error) {
  return error instanceof Problem ? error.holdId : undefined;
}

/** @param {unknown} trouble */
function heldNotice(trouble) {
  const needed = figures.holds?.filter((hold) => hold.id === holdIn(trouble)) ?? [];
  const why = needed.length > 0 ? `It needs ${subjects(needed)}, which is on hold.` : explain(trouble);
  return notice("warn", "This page cannot be brought up to date", `${why} It will load when the hold ends. Addresses in other partitions still open.`);
}

function age() {
  const { freshAt } = health();
  return Number.isFinite(freshAt) ? ` What you see may be from ${format.clock(freshAt)}.` : "";
}

guardPresses(() => toast("warn", "Nothing was done, because the page changed just as you pressed. Look again."));
byId("theme").append(themeChoice());
byId("skip").addEventListener("click", () => byId("page").focus());
window.addEventListener("hashchange", () => {
  // A question about the last page must not be answered on this one.
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  clearToast();
  visit.scrollY = window.scrollY;
  open();
  window.scrollTo(0, visit.scrollY);
  (visit.page.focused ?? byId("page")).focus({ preventScroll: true });
  refresh();
});
watchAccess((locked) => {
  signedOut = locked;
  if (locked) forgetFigures();
  for (const source of [visit.source, ...frameSources]) source.failure = undefined;
  show();
});
history.scrollRestoration = "manual";
open();
startPolling([(signal) => load(visit.source, signal), ...frameSources.map((source) => load.bind(null, source))]);
