// Keeps the application's latest figures, and turns its counters into the last few minutes of rates.

import { parseType } from "./address.js";
import * as api from "./api.js";
import { Problem } from "./http.js";

/** @import {FunctionStats, Hold, Sent, Stats, Status} from "./api.js" */
/** @typedef {{messages: number, failedCalls: number, latency: number[], backlog: number, sent: Map<string, number>}} Work Its sends are by targetKey. */
/** @typedef {{time: number, seconds: number, functions: Map<string, Work>}} Sample What was done in the seconds before a time. */

export const historyMillis = 5 * 60_000;
// Rates over less than this are noise, and over more they would hide what happened while nobody looked.
const shortestSampleSeconds = 1;
const longestSampleSeconds = 40;
const recentMillis = 10_000;
// Listing the functions with state asks every partition, and any new one is in the stats at once.
const relistMillis = 60_000;
export const mostListed = 1000;

/**
 * @typedef {object} Figures
 * @property {Status} [status]
 * @property {Stats} [stats]
 * @property {Hold[]} [holds]
 * @property {Sample[]} samples
 * @property {Map<string, "own" | "action">} pauses The functions that are paused, and the agents of which an action is.
 * @property {{names: Set<string>, whole: boolean, at: number}} [listed] The functions with state, and those seen at work since.
 */

/** @type {Figures} */
export const figures = { samples: [], pauses: new Map() };
/** @type {Stats | undefined} */
let baseline;

/** @param {AbortSignal} signal */
export async function loadStatus(signal) {
  let mayHold = true;
  try {
    figures.status = await api.status(signal);
    mayHold = figures.status.holds > 0;
  } finally {
    // The holds are listed even when another fault keeps the worker from adding up its status.
    figures.holds = mayHold ? (await api.holds(signal)).items : [];
  }
  await loadPauses(signal);
}

/** @param {AbortSignal} signal */
async function loadPauses(signal) {
  /** @type {Figures["pauses"]} */
  const pauses = new Map();
  try {
    // Functions come before addresses in the list.
    for (let after = "", more = !!figures.status?.paused; more;) {
      const { items, next } = await api.paused({ after, limit: 100 }, signal);
      for (const { target, agents = [] } of items.filter((item) => item.wholeFunction)) {
        for (const agent of agents.map(parseType)) pauses.set(agent, pauses.get(agent) ?? "action");
        pauses.set(parseType(target), "own");
      }
      [after, more] = [next, !!next && items.every((item) => item.wholeFunction)];
    }
    figures.pauses = pauses;
  } catch (error) {
    // A held partition refuses this list, and must not put every page out of date.
    if (!(error instanceof Problem && error.holdId)) throw error;
  }
}

/** Finds the functions that the stats lack, as those under a wildcard after a restart. @param {AbortSignal} signal */
export async function loadFunctions(signal) {
  if (figures.listed && performance.now() - figures.listed.at < relistMillis) return;
  const { items, next } = await api.functions({ after: "", limit: mostListed }, signal);
  figures.listed = { names: new Set([...items, ...everyFunctionStats().map((f) => f.function)]), whole: !next, at: performance.now() };
}

export function forgetFigures() {
  Object.assign(figures, { status: undefined, stats: undefined, holds: undefined, listed: undefined, samples: [], pauses: new Map() });
}

/** @param {AbortSignal} signal */
export async function loadStats(signal) {
  const stats = (figures.stats = await api.stats(signal));
  for (const f of everyFunctionStats()) figures.listed?.names.add(f.function);
  const time = Date.parse(stats.time);
  const seconds = baseline ? (time - Date.parse(baseline.time)) / 1000 : Infinity;
  if (Math.abs(seconds) < shortestSampleSeconds) return;
  figures.samples = figures.samples.filter((sample) => sample.time > time - historyMillis && sample.time < time);
  if (baseline && seconds > 0 && seconds <= longestSampleSeconds) {
    figures.samples.push({ time, seconds, functions: workBetween(baseline, stats) });
  }
  baseline = stats;
}

/**
 * Subtracts worker by worker, so that one which joins, restarts or misses a turn makes no spike.
 * @param {Stats} before
 * @param {Stats} after
 */
export function workBetween(before, after) {
  /** @type {Map<string, Work>} */
  const functions = new Map();
  for (const worker of after.workers) {
    const earlier = before.workers.find((w) => w.address === worker.address && !w.error && w.partitions.length > 0);
    const counters = new Map(earlier?.functions.map((f) => [f.function, f]));
    for (const now of worker.functions) {
      const then = earlier ? counters.get(now.function) : now;
      // Counters that have fallen have begun again. An agent makes no calls, so only its messages show that.
      const from = then && then.calls <= now.calls && then.messages <= now.messages ? then : undefined;
      const work = functions.get(now.function) ?? noWork();
      functions.set(now.function, work);
      add(work, {
        messages: Math.max(now.messages - (from?.messages ?? 0), 0),
        failedCalls: Math.max(now.failedCalls - (from?.failedCalls ?? 0), 0),
        latency: now.latency.map((calls, bucket) => Math.max(calls - (from?.latency[bucket] ?? 0), 0)),
        backlog: now.backlog,
        sent: sentBetween(from?.sentTo ?? [], now.sentTo),
      });
    }
  }
  return functions;
}

/** Leaves out the targets that got nothing. @param {Sent[]} before @param {Sent[]} after */
function sentBetween(before, after) {
  const counters = new Map(before.map((sent) => [targetKey(sent), sent.messages]));
  return new Map(after.flatMap((sent) => {
    const messages = sent.messages - (counters.get(targetKey(sent)) ?? 0);
    return messages > 0 ? [[targetKey(sent), messages]] : [];
  }));
}

/** Tells a function from an egress of the same name. @param {Pick<Sent, "target" | "egress">} sent */
export function targetKey({ target, egress }) {
  return `${egress ? "egress" : "function"} ${target}`;
}

/** Estimates, in seconds, the time that a share of the calls stayed within. @param {number[]} latency @param {number} share */
export function quantile(latency, share, bounds = figures.stats?.latencyBounds ?? []) {
  let rank = share * sum(latency);
  if (rank === 0) return undefined;
  for (const [bucket, upper] of bounds.entries()) {
    const lower = bounds[bucket - 1] ?? 0;
    if (rank <= latency[bucket]) return lower + ((upper - lower) * rank) / latency[bucket];
    rank -= latency[bucket];
  }
  return bounds.at(-1);
}

/**
 * Adds up what one function, or all, did in the ten seconds up to a time. All leaves out agents, since the message that
 * begins a run is counted again by the action that takes it.
 * @param {number} time
 * @param {string} [name]
 */
export function recentWork(time, name) {
  const recent = figures.samples.filter((sample) => sample.time > time - recentMillis && sample.time <= time);
  const work = noWork();
  for (const { functions } of recent) {
    const counted = name === undefined ? [...functions.keys()].filter((type) => !isAgent(type)) : [name];
    for (const type of counted) add(work, functions.get(type) ?? noWork());
  }
  return { work, seconds: sum(recent.map((sample) => sample.seconds)) };
}

/** Sums up one function, or all, across workers. @param {string} [name] */
export function summary(name) {
  const { work, seconds } = recentWork(workerTime(), name);
  const now = everyFunctionStats().filter((f) => name === undefined || f.function === name);
  return {
    messageRate: seconds ? work.messages / seconds : undefined,
    failureRate: seconds ? work.failedCalls / seconds : undefined,
    median: quantile(work.latency, 0.5),
    tail: quantile(work.latency, 0.99),
    backlog: sum(now.map((f) => f.backlog)),
    inFlight: sum(now.map((f) => f.inFlight)),
    runs: sum(now.map((f) => f.runs)),
    oldestWait: Math.max(0, ...now.map((f) => f.oldestWaitSeconds)),
    unavailable: now.some((f) => f.unavailable),
  };
}

/** Lists the functions that the module names, that have state, a pause or figures, and "other" if there are too many. */
export function functionNames() {
  const { functions = [], agents = [] } = figures.stats?.module ?? {};
  const declared = [...functions, ...agents].filter((name) => !name.endsWith("/*"));
  const found = [...(figures.listed?.names ?? []), ...figures.pauses.keys(), ...everyFunctionStats().map((f) => f.function)];
  return [...new Set([...declared, ...found])].filter((name) => !isReserved(name)).sort();
}

/** Is false only if the module is known to lack the function. @param {string} type */
export function isServed(type) {
  if (!figures.stats || isReserved(type) || !type.includes("/")) return true;
  const { functions, agents } = figures.stats.module;
  return agents.includes(type) || functions.includes(type) || functions.includes(`${type.slice(0, type.lastIndexOf("/"))}/*`);
}

/** Tells whether only a wildcard covers a function that shows no sign of use, as it covers any misspelt name. @param {string} type */
export function isUnheardOf(type) {
  return !!figures.stats && !!figures.listed?.whole && isServed(type) && !functionNames().includes(type);
}

/** Is the worker's time when it last gave its figures, to compare with other times of its own. */
export function workerTime() {
  return figures.stats ? Date.parse(figures.stats.time) : Date.now();
}

/** @param {string} type */
export function isAgent(type) {
  return !!figures.stats?.module.agents.includes(type);
}

/** @param {string} type */
export function isReserved(type) {
  return type.startsWith("io.statefun.runtime");
}

/** @param {number[]} numbers */
export function sum(numbers) {
  return numbers.reduce((a, b) => a + b, 0);
}

/** @returns {FunctionStats[]} */
export function everyFunctionStats() {
  return figures.stats?.workers.flatMap((worker) => worker.functions) ?? [];
}

/** @returns {Work} */
function noWork() {
  return { messages: 0, failedCalls: 0, latency: [], backlog: 0, sent: new Map() };
}

/** @param {Work} total @param {Work} work */
function add(total, work) {
  total.messages += work.messages;
  total.failedCalls += work.failedCalls;
  total.backlog += work.backlog;
  for (const [target, messages] of work.sent) total.sent.set(target, (total.sent.get(target) ?? 0) + messages);
  for (const [bucket, calls] of work.latency.entries()) total.latency[bucket] = (total.latency[bucket] ?? 0) + calls;
}
