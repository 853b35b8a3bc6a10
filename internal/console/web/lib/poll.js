// Repeats the page's requests while the tab can be seen. Each part keeps its own pace, so that one which waits for a
// partition does not keep the others from showing why.

const intervalMillis = 2000;
const longestIntervalMillis = 15000;

/** Loads something, and tells whether it got an answer. @typedef {(signal: AbortSignal) => Promise<boolean>} Part */

/** @type {Part[]} */
let parts = [];
let current = new AbortController();
let held = false;

/** @param {Part[]} work */
export function startPolling(work) {
  parts = work;
  document.addEventListener("visibilitychange", refresh);
  refresh();
}

/** Loads every part now. Requests under way are dropped, since they may have been answered before a change. */
export async function refresh() {
  current.abort();
  if (document.hidden || held) return;
  const { signal } = (current = new AbortController());
  await Promise.all(parts.map((part) => poll(part, signal, 0)));
}

/** @param {Part} part @param {AbortSignal} signal @param {number} tookBefore */
async function poll(part, signal, tookBefore) {
  if (signal.aborted) return;
  const began = performance.now();
  const took = (await part(signal)) ? performance.now() - began : 0;
  setTimeout(() => poll(part, signal, took), waitAfter(took, tookBefore));
}

/**
 * A worker that keeps answering slowly is asked less often. One slow answer, as in a failover, changes nothing.
 * @param {number} took How long the last answer took, in milliseconds.
 * @param {number} tookBefore The same for the one before it.
 */
export function waitAfter(took, tookBefore) {
  return Math.min(Math.max(intervalMillis, 2 * Math.min(took, tookBefore)), longestIntervalMillis);
}

/** Stops polling, or takes it up again. @param {boolean} hold */
export function holdPolling(hold) {
  held = hold;
  refresh();
}
