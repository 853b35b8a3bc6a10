// An agent's current run, as a timeline of its tasks.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { figures } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { hasStatus } from "../lib/http.js";
import { shortType } from "../lib/values.js";
import { name, prose } from "./data.js";
import { badge, panel, spoken, when } from "./parts.js";
import { cancelButton } from "./repairs.js";
import { Pager, table } from "./table.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Run, Task} from "../lib/api.js" */
/** @import {Tone} from "./parts.js" */

/** @type {Record<string, Tone>} */
const tones = { waiting: "plain", running: "info", retrying: "warn", finished: "plain", committed: "good", failed: "bad", unknown: "plain" };

export class Timeline {
  /** It stays on the page when it has ended, as it was last seen. @type {Run | undefined} */
  #run;
  #ended = false;
  #seenAt = 0;
  #address;
  #tasks;

  /** @param {Address} address */
  constructor(address) {
    this.#address = address;
    this.#tasks = new Pager(50, async (cursor, signal) => {
      const run = await api.run(address, cursor, signal);
      this.#run = run;
      return { items: run.tasks, next: run.next };
    });
  }

  /** @param {boolean} running @param {AbortSignal} signal */
  async load(running, signal) {
    try {
      if (running) await this.#tasks.load(signal);
      this.#ended = !running;
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
      this.#ended = true;
    }
    if (this.#ended) this.#tasks.rewind();
  }

  view() {
    const run = this.#run;
    if (!run) return null;
    // The worker's clock, as the tasks' times are.
    if (!this.#ended) this.#seenAt = Date.parse(figures.stats?.time ?? run.start);
    const start = Date.parse(run.start);
    const times = run.tasks.flatMap((task) => [task.start, task.end]).filter((time) => time !== undefined).map(Date.parse);
    const now = Math.max(this.#seenAt, start + 1, ...times);
    const progress = `${format.count(run.committed)} of ${format.counted(run.created, "task")} committed`;
    const scale = h("div", { class: "scale" }, spoken("Timeline"),
      [0, 0.5, 1].map((share) => h("span", { "aria-hidden": "true" }, format.duration((share * (now - start)) / 1000))));

    return panel("Run", {
      note: this.#ended ? "Ended. The console did not see whether it finished, failed or was cancelled." : ["Began ", when(run.start), ` · ${progress}`],
      actions: !this.#ended && cancelButton(this.#address, run.id),
    },
    h("div", { class: this.#ended ? "timeline ended" : "timeline" },
      table({ label: "Tasks", rows: this.#ended ? run.tasks.map(afterTheEnd) : run.tasks, key: (task) => task.number }, [
        { title: "Task", kind: "name", cell: (task) => [
          h("div", {}, h("span", { class: "ordinal" }, task.number), name(task.action)),
          h("div", { class: "detail" }, "on ", name(shortType(task.event))),
        ] },
        { title: "Status", kind: "tight", cell: (task) => badge(tones[task.status] ?? "plain", task.status) },
        { title: "Timeline", kind: "wide", header: scale, cell: (task) => [bar(task, start, now), task.error && prose(task.error)] },
        { title: "Took", kind: "number", cell: (task) => format.duration(this.#ended && !task.end ? undefined : spanOf(task, now)?.seconds) },
        { title: "Attempts", kind: "number", cell: (task) => format.count(task.attempts) },
        { title: "Steps", kind: "number", cell: (task) => format.count(task.steps) },
      ])),
    !this.#ended && this.#tasks.controls());
  }
}

/** A task that had not ended when the run was last seen has ended since, in a way that was not seen. @param {Task} task @returns {Task} */
function afterTheEnd(task) {
  if (task.status === "committed" || task.status === "failed") return task;
  return { ...task, status: "unknown", error: task.error && `Last seen failing: ${task.error}` };
}

/** @param {Task} task @param {number} now */
function spanOf(task, now) {
  if (!task.start) return undefined;
  const [from, to] = [Date.parse(task.start), task.end ? Date.parse(task.end) : now];
  return { from, to, seconds: (to - from) / 1000 };
}

/** @param {Task} task @param {number} start @param {number} now */
function bar(task, start, now) {
  const span = spanOf(task, now);
  /** @param {number} time */
  const share = (time) => String(Math.max(time - start, 0) / (now - start));
  return h("div", { class: "track" }, span && [
    h("i", { class: tones[task.status], style: { "--from": share(span.from), "--to": share(span.to) } }),
    spoken(`started ${format.duration((span.from - start) / 1000)} into the run`),
  ]);
}
