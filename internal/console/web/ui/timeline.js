// An agent's current run. One that ends while it is shown stays, with its outcome.

import * as api from "../lib/api.js";
import { h } from "../lib/dom.js";
import { endOf } from "../lib/ended-run.js";
import { workerTime } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { hasStatus } from "../lib/http.js";
import { prose } from "./data.js";
import { empty, panel, when } from "./parts.js";
import { cancelButton } from "./repairs.js";
import { EndedRun, runBadge, runDuration } from "./runs.js";
import { Pager } from "./table.js";
import { taskTable } from "./tasks.js";

/** @import {Address} from "../lib/address.js" */
/** @import {Run} from "../lib/api.js" */

export class Timeline {
  /** As it was last seen. @type {Run | undefined} */
  #run;
  #running = false;
  /** @type {EndedRun | undefined} */
  #ended;
  #address;
  #tasks;

  /** @param {Address} address */
  constructor(address) {
    this.#address = address;
    this.#tasks = new Pager(50, async (cursor, signal) => {
      const run = await api.run(address, cursor, signal);
      [this.#run, this.#running, this.#ended] = [run, true, undefined];
      return { items: run.tasks, next: run.next };
    });
  }

  get hasRun() {
    return !!this.#run;
  }

  /** @param {boolean} running @param {AbortSignal} signal */
  async load(running, signal) {
    try {
      if (running) return await this.#tasks.load(signal);
    } catch (error) {
      if (!hasStatus(error, 404)) throw error;
    }
    if (!this.#run) return;
    this.#tasks.rewind();
    if (!this.#ended) {
      const entry = await endOf(this.#address, this.#run, signal);
      this.#ended = entry && new EndedRun(this.#address, entry, this.#run.tasks);
    }
    await this.#ended?.load(signal);
    this.#running = false;
  }

  view() {
    const run = this.#run;
    if (!run) return null;
    if (!this.#running) return this.#outcome();
    const progress = `${format.count(run.committed)} of ${format.counted(run.created, "task")} committed`;
    return panel("Run", { note: ["Began ", when(run.start), ` · ${progress}`], actions: cancelButton(this.#address, run.id) },
      taskTable(run.tasks, Date.parse(run.start), workerTime()),
      this.#tasks.controls());
  }

  #outcome() {
    if (!this.#ended) return panel("Run", {}, empty("The run has ended", "The history does not say how. It is turned off for this agent, or the run was purged."));
    const { entry } = this.#ended;
    return panel("Run", { note: [runBadge(entry), " ", when(entry.time), `, after ${runDuration(entry)}`] },
      entry.error && h("div", { class: "reason" }, prose(entry.error)),
      ...this.#ended.view());
  }
}
