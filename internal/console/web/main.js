// Opens pages, and keeps the open one and the frame around it up to date.

import { byId, h, render } from "./lib/dom.js";
import { figures, functionNames, loadStats, loadStatus } from "./lib/figures.js";
import * as format from "./lib/format.js";
import { hasStatus, Problem } from "./lib/http.js";
import { links } from "./lib/links.js";
import { refresh, startPolling } from "./lib/poll.js";
import { guardPresses } from "./lib/presses.js";
import { showName } from "./lib/text.js";
import { route } from "./router.js";
import { button } from "./ui/button.js";
import { holdsBanner, subjects } from "./ui/holds.js";
import { explain, toast } from "./ui/messages.js";
import { notice } from "./ui/parts.js";
import { themeChoice } from "./ui/theme.js";
import { askForToken, tokenButtons, watchAccess } from "./ui/token.js";

/** @type {import("./pages/page.js").Page} */
let page;
/** Why the last round of requests failed, if it did. @type {unknown} */
let trouble;
let freshAt = 0;
/** The round under way is overdue, as when a partition is between owners. */
let overdue = false;
const overdueMillis = 4000;

function open() {
  const found = route(location.hash);
  page = found.page;
  byId("page").replaceChildren(...page.elements);
  for (const link of byId("navigation").querySelectorAll("a")) link.ariaCurrent = link.hash === found.under ? "page" : null;
  show();
}

/** @param {AbortSignal} signal */
async function load(signal) {
  // Each part shows as soon as it is in: one that waits for a partition must not hide the others.
  const parts = [page.load?.(signal), loadStats(signal), loadStatus(signal)];
  const timer = setTimeout(() => {
    overdue = true;
    show();
  }, overdueMillis);
  const outcomes = await Promise.allSettled(parts.map((part) => part?.then(() => signal.aborted || show())));
  clearTimeout(timer);
  if (signal.aborted) return;
  overdue = false;
  trouble = outcomes.find((outcome) => outcome.status === "rejected")?.reason;
  if (!trouble) freshAt = Date.now();
  show();
  // Anything else is a fault of the page's own.
  if (trouble instanceof TypeError) reportError(trouble);
}

function show() {
  const { stats, status, holds } = figures;
  document.title = [page.title, stats?.app ?? "statefun"].join(" · ");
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
  page.show();
}

function connection() {
  if (hasStatus(trouble, 401)) return h("span", { class: "signal warn" }, "Signed out");
  if (holdIn(trouble)) return h("span", { class: "signal warn" }, "Partly held");
  if (trouble) return h("span", { class: "signal bad" }, hasStatus(trouble, 0) ? "Disconnected" : "Not up to date");
  if (overdue) return h("span", { class: "signal warn" }, "Waiting");
  return h("span", { class: freshAt ? "signal good" : "signal plain" }, freshAt ? "Live" : "Connecting");
}

function troubleNotice() {
  if (!trouble) return overdue && notice("warn", "The worker is slow to answer", `It may be waiting for another worker.${age()}`);
  if (hasStatus(trouble, 401)) return notice("warn", "This worker needs a token", null, button("Enter token", askForToken));
  if (holdIn(trouble)) return heldNotice();
  const passing = trouble instanceof Problem && (trouble.status === 0 || trouble.status >= 500);
  const title = hasStatus(trouble, 0) ? "The worker is away" : "This page could not be loaded";
  return notice("bad", title, explain(trouble) + (passing ? `${age()} The console keeps trying.` : ""));
}

/** Returns the id of the hold that refused a request, if one did. @param {unknown} error */
function holdIn(error) {
  return error instanceof Problem ? error.holdId : undefined;
}

function heldNotice() {
  const needed = figures.holds?.filter((hold) => hold.id === holdIn(trouble)) ?? [];
  const why = needed.length > 0 ? `It needs ${subjects(needed)}, which is on hold.` : explain(trouble);
  return notice("warn", "This page cannot be brought up to date", `${why} It will load when the hold ends. Addresses in other partitions still open.`);
}

function age() {
  return freshAt ? ` What you see may be from ${format.clock(freshAt)}.` : "";
}

guardPresses(() => toast("warn", "Nothing was done, because the page changed just as you pressed. Look again."));
byId("theme").append(themeChoice());
byId("skip").addEventListener("click", () => byId("page").focus());
window.addEventListener("hashchange", () => {
  // A question about the last page must not be answered on this one.
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  open();
  window.scrollTo(0, 0);
  byId("page").focus({ preventScroll: true });
  refresh();
});
watchAccess(() => {
  trouble = new Problem(401, { detail: "" });
  show();
});
open();
startPolling(load);
