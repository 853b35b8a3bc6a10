// What every page says of holds, and how several of them are named in few words.

import { h } from "../lib/dom.js";
import { figures } from "../lib/figures.js";
import * as format from "../lib/format.js";
import { links } from "../lib/links.js";
import { clip, visible } from "../lib/text.js";
import { notice } from "./parts.js";

/** @import {Hold} from "../lib/api.js" */

const mostNamed = 3;

/** @param {boolean} linked False on the page that the link would lead to. */
export function holdsBanner(linked) {
  const { holds } = figures;
  if (!holds?.length) return null;
  const partial = holds.some((hold) => hold.kind === "partition") && " The totals leave out held partitions.";
  return notice("bad", `On hold: ${subjects(holds)}`,
    [holds.length === 1 ? "It has" : "They have", " stopped, because going on could lose, repeat or mix up data.", partial],
    linked && h("a", { class: "button", href: links.holds }, "See why, and choose"));
}

/** Names what is held, with partitions as ranges: "partitions 0–3, 7". @param {Hold[]} holds */
export function subjects(holds) {
  const numbers = heldPartitions(holds);
  const names = holds.filter((hold) => partitionOf(hold) === undefined).map((hold) => clip(visible(hold.subject), 100));
  if (numbers.length > 0) {
    const ranges = format.ranges(numbers);
    names.unshift(ranges.length > 40 ? format.counted(numbers.length, "partition") : `${numbers.length === 1 ? "partition" : "partitions"} ${ranges}`);
  }
  const unnamed = names.splice(mostNamed).length;
  return new Intl.ListFormat("en").format(unnamed > 0 ? [...names, `${format.count(unnamed)} more`] : names);
}

/** Returns their numbers in rising order. @param {Hold[]} holds */
export function heldPartitions(holds) {
  return holds.flatMap((hold) => partitionOf(hold) ?? []).sort((a, b) => a - b);
}

/** @param {Hold} hold */
function partitionOf({ kind, subject }) {
  const number = kind === "partition" && /^partition (\d+)$/.exec(subject)?.[1];
  return number ? Number(number) : undefined;
}
