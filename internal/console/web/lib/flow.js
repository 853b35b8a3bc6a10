// Works out from the workers' figures which functions send to which.

import { everyFunctionStats, recentWork, targetKey, workerTime } from "./figures.js";

/** @typedef {{key: string, name: string, egress: boolean}} Party A function or an egress. */
/** @typedef {{from: Party, to: Party, total: number, rate: number | undefined}} Link The total is since the workers started. */

/** @param {string} name @param {boolean} [egress] @returns {Party} */
export function partyOf(name, egress = false) {
  return { key: targetKey({ target: name, egress }), name, egress };
}

/** Lists the links with the most messages first. Totals change that order less often than rates would. @returns {Link[]} */
export function allLinks() {
  return Array.from(Map.groupBy(everyFunctionStats(), (f) => f.function)).flatMap(([name, shares]) => {
    const { work, seconds } = recentWork(workerTime(), name);
    return Array.from(Map.groupBy(shares.flatMap((share) => share.sentTo), targetKey), ([key, sent]) => ({
      from: partyOf(name),
      to: partyOf(sent[0].target, sent[0].egress),
      total: sent.reduce((total, { messages }) => total + messages, 0),
      rate: seconds ? (work.sent.get(key) ?? 0) / seconds : undefined,
    }));
  }).sort((a, b) => b.total - a.total || (linkKey(a) < linkKey(b) ? -1 : 1));
}

/** @param {Link} link */
export function linkKey({ from, to }) {
  return JSON.stringify([from.key, to.key]);
}

/** Takes links in their order, for as long as the picture has room for them and their ends. @param {Link[]} links @param {{parties: number, links: number}} room */
export function choose(links, room) {
  /** @type {Map<string, Party>} */
  const parties = new Map();
  /** @type {Link[]} */
  const chosen = [];
  for (const link of links) {
    const added = new Set([link.from.key, link.to.key].filter((key) => !parties.has(key))).size;
    if (chosen.length === room.links || parties.size + added > room.parties) continue;
    chosen.push(link);
    parties.set(link.from.key, link.from).set(link.to.key, link.to);
  }
  return { parties, links: chosen };
}
