// The tasks of an agent's run, each with a bar for its time.

import { h } from "../lib/dom.js";
import * as format from "../lib/format.js";
import { shortType } from "../lib/values.js";
import { name, prose } from "./data.js";
import { badge, spoken, track } from "./parts.js";
import { table } from "./table.js";

/** @import {Task} from "../lib/api.js" */

/** @type {Record<string, import("./parts.js").Tone>} */
const tones = { running: "info", retrying: "warn", committed: "good", failed: "bad", cancelled: "warn" };

/** @param {Task[]} tasks @param {number} start Of the run. @param {number} until Its end, or the present. */
export function taskTable(tasks, start, until) {
  const times = tasks.flatMap((task) => [task.start, task.end]).filter((time) => time !== undefined).map(Date.parse);
  const whole = { from: start, to: Math.max(until, start + 1, ...times) };
  const scale = h("div", { class: "scale" }, spoken("Timeline"),
    [0, 0.5, 1].map((share) => h("span", { "aria-hidden": "true" }, format.duration((share * (whole.to - start)) / 1000))));
  const rows = tasks.map((task) => ({
    ...task,
    tone: tones[task.status] ?? "plain",
    span: task.start ? { from: Date.parse(task.start), to: task.end ? Date.parse(task.end) : whole.to } : undefined,
  }));
  return h("div", { class: "timeline" }, table({ label: "Tasks", rows, key: (task) => task.number }, [
    { title: "Task", kind: "name", cell: (task) => [
      h("div", {}, h("span", { class: "ordinal" }, task.number), task.action ? name(task.action) : h("span", { class: "muted" }, "not recorded")),
      task.event && h("div", { class: "detail" }, "on ", name(shortType(task.event))),
    ] },
    { title: "Status", kind: "tight", cell: (task) => badge(task.tone, task.status) },
    { title: "Timeline", kind: "wide", header: scale, cell: ({ span, tone, error }) => [
      track(span, whole, tone),
      span && spoken(`started ${format.duration((span.from - start) / 1000)} into the run`),
      error && h("div", { class: tone === "bad" ? "bad" : "warn" }, prose(error)),
    ] },
    { title: "Took", kind: "number", cell: ({ span }) => format.duration(span && (span.to - span.from) / 1000) },
    { title: "Attempts", kind: "number", cell: (task) => format.count(task.attempts) },
    { title: "Steps", kind: "number", cell: (task) => format.count(task.steps) },
  ]));
}
