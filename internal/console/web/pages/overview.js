// How the whole application is doing.

import { h } from "../lib/dom.js";
import { figures, functionNames, mostListed, summary } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { swatch } from "../ui/chart.js";
import { functionLink, name, prose } from "../ui/data.js";
import { functionBadges } from "../ui/function-badges.js";
import { FunctionCharts } from "../ui/function-charts.js";
import { badge, empty, heading, notice, panel, tiles } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { live } from "./page.js";

/** @import {ConnectorStats, Stats} from "../lib/api.js" */

/** @returns {import("./page.js").Page} */
export function overviewPage() {
  const page = live(() => {
    const { stats } = figures;
    if (!stats) return heading("Overview");
    const names = functionNames();
    return [heading("Overview", { below: newestBackup() }), warnings(stats), totals(), charts.view(names), functions(stats, names, charts), connectors(stats)];
  });
  const charts = new FunctionCharts(page.show);
  return { title: "Overview", ...page };
}

function newestBackup() {
  const backup = figures.status?.backup;
  if (!backup) return undefined;
  const newest = backup.ageSeconds === undefined ? "No backup yet" : `The newest backup is ${format.duration(backup.ageSeconds)} old,`;
  return `${newest} in ${backup.place}`;
}

/** @param {Stats} stats */
function warnings({ module, workers }) {
  const silent = workers.filter((worker) => worker.error).length;
  const problem = figures.status?.backup?.problem;
  return [
    problem && notice("warn", "Backups have a problem", prose(problem)),
    module.reloadError && notice("warn", "The last edit of the module was refused, and the one before it is in force", prose(module.reloadError)),
    silent > 0 && notice("warn", `These figures lack ${format.counted(silent, "worker")}`, h("a", { href: links.workers }, "See which, and why")),
  ];
}

function totals() {
  const { status } = figures;
  const all = summary();
  return tiles([
    { label: "Throughput", value: format.rate(all.messageRate), note: "messages a second" },
    { label: "Backlog", value: format.count(status?.backlog), note: all.oldestWait > 0 ? `oldest ${format.duration(all.oldestWait)}` : "messages waiting" },
    { label: "Timers", value: format.count(status?.timers), note: "delayed messages" },
    { label: "Failing", value: format.count(status?.failing), note: "being retried", href: links.failing, tone: !!status?.failing && "bad" },
    { label: "Paused", value: format.count(status?.paused), note: "until resumed", href: links.failing, tone: !!status?.paused && "warn" },
    { label: "Dead letters", value: format.count(status?.deadLetters), note: "set aside", href: links.deadLetters(), tone: !!status?.deadLetters && "warn" },
  ]);
}

/** @param {Stats} stats @param {string[]} names @param {FunctionCharts} charts */
function functions({ module }, names, { colors, crowded }) {
  if (names.length === 0) {
    return figures.listed && panel("Functions", {}, empty("No function has state or messages", h("a", { href: links.send() }, "Send a message"), ", and its function shows up here."));
  }
  const note = [
    "Rates and latency over the last 10 seconds.",
    module.agents.length > 0 && " An agent’s messages are its ended runs.",
    crowded && ` The charts show the ${colors.size} busiest.`,
    figures.listed?.whole === false && ` Of those that only have state, the first ${format.count(mostListed)} are listed.`,
  ];
  const rows = names.map((type) => ({ type, ...summary(type) }));
  return panel("Functions", { note }, table({ label: "Functions", rows, key: (f) => f.type, figures: true }, [
    { title: "Function", kind: "name", cell: (f) => h("div", { class: "beside" },
      swatch(colors.get(f.type)),
      functionLink(f.type),
      module.agents.includes(f.type) && badge("plain", f.runs ? `agent · ${format.counted(f.runs, "run")}` : "agent"),
      functionBadges(f.type)) },
    { title: "Messages/s", kind: "number", cell: (f) => format.rate(f.messageRate) },
    { title: "Failed calls/s", kind: "number", cell: (f) => h("span", { class: f.failureRate ? "alarm" : "muted" }, format.rate(f.failureRate)) },
    { title: "p50", kind: "number", cell: (f) => format.duration(f.median) },
    { title: "p99", kind: "number", cell: (f) => format.duration(f.tail) },
    { title: "In flight", kind: "number", cell: (f) => format.count(f.inFlight) },
    { title: "Backlog", kind: "number", cell: (f) => format.count(f.backlog) },
    { title: "Oldest", kind: "number", cell: (f) => format.duration(f.oldestWait || undefined) },
  ]));
}

/** @param {Stats} stats */
function connectors({ connectors: rows, workers }) {
  if (rows.length === 0) return null;
  const waiting = figures.status?.egressBacklog;
  const note = [workers.length > 1 && "This worker’s share. ", !!waiting && `${format.counted(waiting, "record")} waiting for egresses.`];
  return panel("Connectors", { note }, table({ label: "Connectors", rows, key: (c) => `${c.kind} ${c.id}` }, [
    { title: "Connector", kind: "name", cell: (c) => name(c.id) },
    { title: "Kind", kind: "tight", cell: (c) => c.kind.replace("-", " ") },
    { title: "Status", kind: "wide", cell: (c) => h("div", { class: "beside" }, c.problem ? [badge("bad", "stalled"), prose(c.problem)] : badge("good", "working")) },
    { title: "Records", kind: "number", cell: (c) => format.count(c.records) },
    { title: "Lag", kind: "number", cell: lag },
  ]));
}

/** @param {ConnectorStats} connector */
function lag({ kind, lagRecords, lagSeconds }) {
  if (lagRecords > 0) return format.counted(lagRecords, "record");
  return format.duration(kind.endsWith("ingress") ? lagSeconds : undefined);
}
