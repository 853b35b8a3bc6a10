// Lays out a directed graph in columns, so that most edges run from left to right and none crosses a node.
//
// Nodes stand in the even columns. An edge has a slot of its own in each column that it passes, and so at least one, for its label.

/** @typedef {{width: number, height: number}} Size */
/** @typedef {Size & {column: number, x: number, y: number, left: Slot[], right: Slot[]}} Slot x is its left side, and y its middle. */
/** @typedef {{slots: Slot[], backward: boolean}} Path Its slots go from left to right, with a node at each end. */

const laneSize = { width: 44, height: 18 };
const columnGap = 22;
const rowGap = 8;
const sweeps = 8;

/**
 * @param {Map<string, Size>} sizes Of the nodes.
 * @param {[string, string][]} edges Each joins two different nodes.
 * @returns {Size & {nodes: Map<string, Slot>, paths: Path[]}} There is a path for each edge, in their order.
 */
export function layOut(sizes, edges) {
  const order = forwardOrder([...sizes.keys()], edges);
  const pairs = edges.map((edge) => edge.toSorted((a, b) => order.indexOf(a) - order.indexOf(b)));
  const ranks = ranksOf(order, pairs);
  /** @type {Slot[][]} */
  const columns = [];
  /** @param {number} column @param {Size} size */
  const addSlot = (column, size) => {
    /** @type {Slot} */
    const slot = { ...size, column, x: 0, y: 0, left: [], right: [] };
    (columns[column] ??= []).push(slot);
    return slot;
  };
  const nodes = new Map(Array.from(sizes, ([key, size]) => [key, addSlot(2 * (ranks.get(key) ?? 0), size)]));
  const paths = pairs.map((pair, index) => {
    const [first, last] = pair.map((key) => /** @type {Slot} */ (nodes.get(key)));
    const lanes = Array.from({ length: last.column - first.column - 1 }, (_, offset) => addSlot(first.column + 1 + offset, laneSize));
    const slots = [first, ...lanes, last];
    for (const [place, slot] of slots.slice(1).entries()) {
      slot.left.push(slots[place]);
      slots[place].right.push(slot);
    }
    return { slots, backward: pair[0] !== edges[index][0] };
  });
  return { nodes, paths, width: placeAcross(columns), height: placeDown(columns) };
}

/** Orders the nodes so that only edges which close a cycle lead backward. @param {string[]} keys @param {[string, string][]} edges */
function forwardOrder(keys, edges) {
  const targets = Map.groupBy(edges, ([from]) => from);
  const reached = new Set(edges.map(([, to]) => to));
  const seen = new Set();
  /** @type {string[]} */
  const order = [];
  /** @param {string} key */
  const visit = (key) => {
    if (seen.has(key)) return;
    seen.add(key);
    for (const [, to] of targets.get(key) ?? []) visit(to);
    order.unshift(key);
  };
  for (const key of [...keys.filter((key) => !reached.has(key)), ...keys]) visit(key);
  return order;
}

/** @param {string[]} order @param {string[][]} pairs Each in that order. */
function ranksOf(order, pairs) {
  /** @type {Map<string, number>} */
  const ranks = new Map();
  /** @param {string} key */
  const rank = (key) => ranks.get(key) ?? 0;
  for (const key of order) ranks.set(key, Math.max(0, ...pairs.filter(([, to]) => to === key).map(([from]) => rank(from) + 1)));
  // A node that only sends moves up to its nearest target.
  for (const key of order.filter((key) => rank(key) === 0)) {
    const next = pairs.filter(([from]) => from === key).map(([, to]) => rank(to));
    if (next.length > 0) ranks.set(key, Math.min(...next) - 1);
  }
  return ranks;
}

/** Gives all slots of a column one width, and returns that of the whole. @param {Slot[][]} columns */
function placeAcross(columns) {
  let x = 0;
  for (const column of columns) {
    const width = Math.max(...column.map((slot) => slot.width));
    for (const slot of column) Object.assign(slot, { x, width });
    x += width + columnGap;
  }
  return x - columnGap;
}

/** Draws each slot towards its neighbours, from the left and the right in turn, and returns the height of the whole. @param {Slot[][]} columns */
function placeDown(columns) {
  for (const column of columns) stack(column, () => 0);
  for (let sweep = 0; sweep <= sweeps; sweep++) {
    for (const column of sweep % 2 ? columns.toReversed() : columns) {
      stack(column, (slot) => {
        const near = sweep === sweeps ? [...slot.left, ...slot.right] : sweep % 2 ? slot.right : slot.left;
        return near.length > 0 ? near.reduce((total, { y }) => total + y, 0) / near.length : slot.y;
      });
    }
  }
  const slots = columns.flat();
  const top = Math.min(...slots.map((slot) => slot.y - slot.height / 2));
  for (const slot of slots) slot.y -= top;
  return Math.max(...slots.map((slot) => slot.y + slot.height / 2));
}

/** Puts slots as near to where they want to be as they can without overlapping. @param {Slot[]} column @param {(slot: Slot) => number} wish */
function stack(column, wish) {
  const wishes = new Map(column.map((slot) => [slot, wish(slot)]));
  column.sort((a, b) => (wishes.get(a) ?? 0) - (wishes.get(b) ?? 0));
  // Slots that would overlap are joined into a block, whose top is the mean of what they want it to be.
  /** @type {{slots: Slot[], top: number, height: number}[]} */
  const blocks = [];
  for (const slot of column) {
    let block = { slots: [slot], top: (wishes.get(slot) ?? 0) - slot.height / 2, height: slot.height + rowGap };
    for (let above = blocks.at(-1); above && above.top + above.height > block.top; above = blocks.at(-1)) {
      const slots = [...above.slots, ...block.slots];
      const top = (above.top * above.slots.length + (block.top - above.height) * block.slots.length) / slots.length;
      block = { slots, top, height: above.height + block.height };
      blocks.pop();
    }
    blocks.push(block);
  }
  for (const block of blocks) {
    let { top } = block;
    for (const slot of block.slots) {
      slot.y = top + slot.height / 2;
      top += slot.height + rowGap;
    }
  }
}
