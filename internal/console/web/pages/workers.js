// The workers, and which of them owns each partition.

import { h } from "../lib/dom.js";
import { figures } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { swatch } from "../ui/chart.js";
import { name, prose } from "../ui/data.js";
import { heldPartitions } from "../ui/holds.js";
import { badge, heading, panel, spoken, when } from "../ui/parts.js";
import { table } from "../ui/table.js";
import { live } from "./page.js";

/** @import {Module, Stats, WorkerStats} from "../lib/api.js" */

const colors = 8;

/** @returns {import("./page.js").Page} */
export function workersPage() {
  return {
    title: "Workers",
    ...live(() => {
      const { stats } = figures;
      return [heading("Workers"), stats && [workers(stats), partitions(stats), module(stats.module)]];
    }),
  };
}

/** @param {Stats} stats */
function workers({ workers: rows }) {
  /** @param {(worker: WorkerStats) => string} show @returns {(worker: WorkerStats) => string} */
  const known = (show) => (worker) => (worker.error ? "–" : show(worker));
  return panel("Members", { note: format.counted(rows.length, "worker") }, table({ label: "Workers", rows, key: (w) => w.address }, [
    { title: "Worker", kind: "name", cell: (w) => h("div", { class: "beside" }, swatch(rows.indexOf(w) % colors), name(w.address)) },
    { title: "Status", cell: health },
    { title: "Partitions", cell: (w) => format.ranges(w.partitions.toSorted((a, b) => a - b)) || "none" },
    { title: "Backlog", kind: "number", cell: known((w) => format.count(w.backlog)) },
    { title: "Waiting", kind: "number", cell: known((w) => format.count(w.waiting)) },
    { title: "Timers", kind: "number", cell: known((w) => format.count(w.timers)) },
    { title: "Cache", kind: "number", cell: known((w) => format.bytes(w.cachedBytes)) },
    { title: "History", kind: "number", cell: known((w) => format.bytes(w.historyBytes)) },
    { title: "Streams", kind: "number", cell: known((w) => format.bytes(w.streamBytes)) },
    { title: "Changelog", kind: "number", cell: known((w) => format.bytes(w.changelogBytes)) },
    { title: "Materialized", kind: "number", cell: known((w) =>
      w.materializationAgeSeconds < 1 ? "up to date" : `${format.duration(Math.round(w.materializationAgeSeconds))} ago`) },
  ]));
}

/** @param {WorkerStats} worker */
function health({ error, partitions: owned }) {
  if (error) return [badge("bad", "no answer"), h("div", {}, prose(error))];
  return owned.length > 0 ? badge("good", "serving") : badge("plain", "standing by");
}

/** @param {Stats} stats */
function partitions(stats) {
  const owners = new Map(stats.workers.flatMap((worker, index) => worker.partitions.map((number) => [number, index])));
  const total = stats.partitions;
  const unowned = total - owners.size;
  const held = new Set(heldPartitions(figures.holds ?? []));
  const cells = Array.from({ length: total }, (_, number) => {
    const index = owners.get(number);
    const owner = held.has(number) ? "held" : index === undefined ? "no owner" : stats.workers[index].address;
    return h("li", { class: index === undefined ? "unowned" : `color-${index % colors}`, title: owner }, number, spoken(`: ${owner}`));
  });
  const note = unowned > 0 ? h("span", { class: "alarm" }, `${unowned} of ${total} with no owner`, held.size > 0 && `, ${held.size} on hold`) : `All ${format.count(total)} have an owner`;
  return panel("Partitions", { note }, h("ul", { class: "partitions" }, cells));
}

/** @param {Module} module */
function module({ functions, agents, loadedAt, reloadError }) {
  /** @param {string} term @param {string[]} names */
  const list = (term, names) => [h("dt", {}, term), h("dd", { class: "beside" }, names.length > 0 ? names.map(name) : "none")];
  return panel("Module", { note: loadedAt && ["Loaded ", when(loadedAt), " by this worker"] },
    h("dl", { class: "facts" },
      list("Endpoints for", functions),
      list("Agents", agents),
      reloadError && [h("dt", { class: "alarm" }, "Refused edit"), h("dd", {}, prose(reloadError))]));
}
