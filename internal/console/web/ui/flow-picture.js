// Draws functions and egresses as boxes, and what they send each other as arrows.

import { h, svg } from "../lib/dom.js";
import { isAgent, isServed, summary } from "../lib/figures.js";
import { linkKey } from "../lib/flow.js";
import * as format from "../lib/format.js";
import { layOut } from "../lib/layers.js";
import { links } from "../lib/links.js";
import { showName } from "../lib/text.js";

/** @import {Link, Party} from "../lib/flow.js" */
/** @import {Path, Slot} from "../lib/layers.js" */

const boxHeight = 46;
const loopHeight = 32;
const characterWidth = 7.4;
const longestName = 28;
const margin = 4;
const arrowLength = 7;

export class FlowPicture {
  /** The key of the party that the pointer or the focus is on. */
  #pointed = "";
  #redraw;

  /** @param {() => void} redraw */
  constructor(redraw) {
    this.#redraw = redraw;
  }

  /** @param {Map<string, Party>} parties @param {Link[]} all @param {string} chosen The key of a party to mark. */
  view(parties, all, chosen) {
    // In order of name, so that the picture stays still while the figures change.
    const sorted = all.toSorted((a, b) => (linkKey(a) < linkKey(b) ? -1 : 1));
    const loops = new Map(sorted.filter(({ from, to }) => from.key === to.key).map((link) => [link.from.key, link]));
    const between = sorted.filter(({ from, to }) => from.key !== to.key);
    const sizes = new Map([...parties.values()].sort((a, b) => (a.key < b.key ? -1 : 1)).map(({ key, name }) =>
      [key, { width: Math.max(label(name).length * characterWidth + 24, 116), height: boxHeight + (loops.has(key) ? 2 * loopHeight : 6) }]));
    const { nodes, paths, width, height } = layOut(sizes, between.map(({ from, to }) => [from.key, to.key]));

    const fastest = Math.max(...all.map((link) => link.rate ?? 0));
    const pointed = parties.has(this.#pointed) ? this.#pointed : "";
    /** @param {Link} link @param {Shape} shape */
    const arrow = (link, { line, head, at }) => svg("g", {
      key: linkKey(link),
      class: ["link", !link.rate && "idle", pointed && (pointed === link.from.key || pointed === link.to.key ? "near" : "far")].filter(Boolean).join(" "),
      "aria-hidden": "true",
    },
    svg("path", { d: line, "stroke-width": link.rate ? (1.25 + 2.25 * Math.sqrt(link.rate / fastest)).toFixed(1) : 1.25 }),
    svg("path", { d: head, class: "head" }),
    svg("text", at, link.rate ? `${briefRate(link.rate)}/s` : ""));
    /** @param {string} key */
    const slotOf = (key) => /** @type {Slot} */ (nodes.get(key));

    const [across, down] = [width + 2 * margin, height + 2 * margin];
    return h("div", { class: "flow", key: "flow", role: "group", "aria-label": "Picture of the flow", tabindex: 0 },
      svg("svg", { viewBox: `${-margin} ${-margin} ${across} ${down}`, style: { "--width": `${across}px` } },
        between.map((link, index) => arrow(link, shapeOf(paths[index]))),
        Array.from(loops, ([key, link]) => arrow(link, loopOf(slotOf(key)))),
        Array.from(nodes, ([key, slot]) => this.#box(/** @type {Party} */ (parties.get(key)), slot, key === chosen))));
  }

  /** @param {Party} party @param {Slot} slot @param {boolean} chosen */
  #box(party, { x, y, width }, chosen) {
    const { key, name, egress } = party;
    const { note, trouble } = standing(party);
    /** @param {string} pointed */
    const point = (pointed) => () => {
      this.#pointed = pointed;
      this.#redraw();
    };
    const href = !egress && name.includes("/") && links.function(name);
    return svg(href ? "a" : "g", {
      key, href,
      class: ["box", egress && "egress", trouble && "bad", chosen && "chosen"].filter(Boolean).join(" "),
      on: { pointerenter: point(key), pointerleave: point(""), focus: point(key), blur: point(""), click: point("") },
    },
    svg("title", {}, `${showName(name)}, ${note}`),
    svg("rect", { x, y: y - boxHeight / 2, width, height: boxHeight, rx: egress ? 20 : 7 }),
    svg("text", { x: x + width / 2, y: y - 3, class: "title" }, label(name)),
    svg("text", { x: x + width / 2, y: y + 13, class: "note" }, note));
  }
}

/** Keeps the end of a long name, where names differ most. @param {string} name */
function label(name) {
  const shown = showName(name);
  return shown.length > longestName ? `…${shown.slice(1 - longestName).toWellFormed()}` : shown;
}

/** @param {number} rate */
function briefRate(rate) {
  return rate < 1000 ? format.rate(rate) : format.brief(rate);
}

/** @param {Party} party */
function standing({ name, egress }) {
  if (egress) return { note: "egress", trouble: false };
  if (!isServed(name)) return { note: "not in the module", trouble: true };
  const { messageRate, failureRate, unavailable } = summary(name);
  if (unavailable) return { note: "endpoint down", trouble: true };
  const rate = messageRate === undefined ? "–" : briefRate(messageRate);
  if (isAgent(name)) return { note: `agent · ${rate} runs/s`, trouble: false };
  return { note: failureRate ? `${rate}/s · failing` : `${rate}/s`, trouble: !!failureRate };
}

/** @typedef {{line: string, head: string, at: {x: number, y: number}}} Shape An arrow, and the place of its label. */

/** @param {Path} path @returns {Shape} */
function shapeOf({ slots, backward }) {
  const [first, last] = [slots[0], slots[slots.length - 1]];
  const lanes = slots.slice(1, -1);
  const start = { x: first.x + first.width, y: portOf(first, first.right, lanes[0]) };
  const end = { x: last.x, y: portOf(last, last.left, lanes[lanes.length - 1]) };
  const stops = [
    { x: start.x + (backward ? arrowLength : 0), y: start.y },
    // In a column of nodes an edge runs level, so that it passes between them.
    ...lanes.flatMap(({ x, y, width, column }) => (column % 2 ? [{ x: x + width / 2, y }] : [{ x, y }, { x: x + width, y }])),
    { x: end.x - (backward ? 0 : arrowLength), y: end.y },
  ];
  const curves = stops.slice(1).map((to, place) => {
    const middle = (stops[place].x + to.x) / 2;
    return `C${middle} ${stops[place].y} ${middle} ${to.y} ${to.x} ${to.y}`;
  });
  const [tip, back] = backward ? [start, arrowLength + 1] : [end, -arrowLength - 1];
  return {
    line: `M${stops[0].x} ${stops[0].y}${curves.join("")}`,
    head: `M${tip.x} ${tip.y}l${back} -4.5v9z`,
    at: { x: lanes[0].x + lanes[0].width / 2, y: lanes[0].y },
  };
}

/** Spreads the edges on one side of a box, in the order in which they leave it. @param {Slot} box @param {Slot[]} lanes @param {Slot} lane */
function portOf(box, lanes, lane) {
  const place = lanes.toSorted((a, b) => a.y - b.y).indexOf(lane);
  return box.y + (place - (lanes.length - 1) / 2) * Math.min(11, (boxHeight - 14) / lanes.length);
}

/** @param {Slot} box @returns {Shape} */
function loopOf({ x, y, width }) {
  const [middle, top] = [x + width / 2, y - boxHeight / 2];
  return {
    line: `M${middle - 34} ${top}v-8q0 -10 10 -10h48q10 0 10 10v1`,
    head: `M${middle + 34} ${top}l-4.5 ${-arrowLength - 1}h9z`,
    at: { x: middle, y: top - 18 },
  };
}
