// Reads from an agent's history what became of the tasks of a run.

import * as api from "./api.js";

/** @import {Address} from "./address.js" */
/** @import {Cursor, Entry, List, Task} from "./api.js" */

const mostFailures = 1000;

/** Finds how a run ended. A retry has the same id, so its start is needed too. @param {Address} address @param {api.Run} run @param {AbortSignal} signal */
export async function endOf(address, { id, start }, signal) {
  return (await api.history(address, { kind: "run", message: id, since: start, limit: 1 }, signal)).items.at(0);
}

/**
 * Reads a page of tasks. The last page also has those that never had their turn, as far as anything is known of them.
 * @param {Address} address
 * @param {Entry} run Its entry in the history.
 * @param {Task[]} seen The tasks as they were last seen while it ran.
 * @param {Cursor} cursor
 * @param {AbortSignal} signal
 * @returns {Promise<List<Task>>}
 */
export async function tasksOf(address, run, seen, cursor, signal) {
  /** @param {string} kind @param {Partial<Cursor>} page */
  const read = async (kind, page) => {
    const { items, next } = await api.history(address, { kind, message: run.message, since: run.start, ...page }, signal);
    const own = items.filter((entry) => Date.parse(entry.time) <= Date.parse(run.time));
    return { items: own, next: own.length === items.length ? next : "" };
  };
  const { items, next } = await read("task", cursor);
  const tasks = items.map(({ task = 0, name = "", event = "", status = "", attempts = 0, steps = 0, start, time, error }) =>
    ({ number: task, action: name, event, status, attempts, steps, start, end: time, error }));
  if (next || run.status === "finished") return { items: tasks, next };

  const first = (tasks.at(-1)?.number ?? -1) + 1;
  const failures = new Map((await read("failed", { limit: mostFailures })).items.map((entry) => [entry.task, entry]));
  const rest = Array.from({ length: Math.min((run.tasks ?? 0) - first, cursor.limit) }, (_, offset) => {
    const number = first + offset;
    return unfinished(run, number, seen.find((task) => task.number === number), failures.get(number));
  });
  return { items: [...tasks, ...rest], next };
}

/** @param {Entry} run @param {number} number @param {Task | undefined} seen @param {Entry | undefined} failure @returns {Task} */
function unfinished(run, number, seen, failure) {
  // The task that fails a run has no entry of its own, and is named only in the run's error.
  const [, culprit, action = ""] = /^task (\d+) \((.+?)\) failed/.exec(run.error ?? "") ?? [];
  const failed = culprit === String(number);
  return {
    action: failed ? action : "", event: "", steps: 0, ...seen, number,
    status: failed ? "failed" : run.status === "cancelled" ? "cancelled" : "dropped",
    attempts: Math.max(failure?.attempts ?? 0, seen?.attempts ?? 0),
    end: seen?.end ?? run.time,
    error: failure?.error ?? seen?.error,
  };
}
