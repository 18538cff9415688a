// Chooses the row of each box in a frame, and keeps the rows narrow enough for a laptop's screen.
"use strict";

/** In pixels: the boxes of one rank, and a whole frame with its edges, should be no wider. */
const MAX_RANK_WIDTH = 640;
const MAX_FRAME_WIDTH = 780;

/** The most boxes that hang in a string from a leaf: a weight, its reshape and its broadcast. */
const MAX_HANGING = 3;

/** Puts each box below its operands, and then as near to its readers as it can be. */
function ranksOf(boxes, edges) {
  const [arriving, leaving] = ["to", "from"].map((end) => Map.groupBy(edges, (edge) => edge[end]));
  const sources = (box) => (arriving.get(box) ?? []).map((edge) => edge.from);
  const targets = (box) => (leaving.get(box) ?? []).map((edge) => edge.to);
  const order = postorder(boxes.toReversed(), sources);
  const places = new Map(order.map((box, at) => [box, at]));
  // Blocks may read each other. An edge that closes such a cycle is taken to point the other way.
  const neighbours = (box, side) =>
    [...sources(box), ...targets(box)].filter((x) => side * (places.get(x) - places.get(box)) > 0);

  // A weight and its views hang beside their reader. If they overlapped those of the next reader,
  // each would be put further out than the last, so the readers are set as far apart.
  const [ranks, hanging] = [new Map(), new Map()];
  for (const box of order) {
    const above = neighbours(box, -1);
    const gap = Math.max(1, ...above.map((x) => hanging.get(x) ?? 0));
    ranks.set(box, Math.max(0, ...above.map((x) => ranks.get(x) + (hanging.has(x) ? 1 : gap))));
    const hangs = box.item.reader || (above.length === 1 && hanging.get(above[0]) < MAX_HANGING);
    if (hangs) hanging.set(box, ranks.get(box) + 1);
  }
  for (const box of order.toReversed()) {
    const below = neighbours(box, 1).map((x) => ranks.get(x));
    const sinks = below.length && (hanging.has(box) || !neighbours(box, -1).length);
    if (sinks) ranks.set(box, Math.min(...below) - 1);
  }
  return ranks;
}

/** Moves down the boxes that nothing reads, such as a model's updates, where a rank is too wide. */
function narrow(ranks, edges) {
  const read = new Set(edges.map((edge) => edge.from));
  const widths = [];
  const widen = (box) => (widths[ranks.get(box)] = (widths[ranks.get(box)] ?? 0) + box.width);
  const boxes = Map.groupBy(ranks.keys(), (box) => read.has(box));
  boxes.get(true)?.forEach(widen);
  for (const box of boxes.get(false) ?? []) {
    while (widths[ranks.get(box)] + box.width > MAX_RANK_WIDTH) ranks.set(box, ranks.get(box) + 1);
    widen(box);
  }
}

/**
 * Pushes together the boxes and the bends that dagre has spread over `width`, to keep edges
 * straight. Each has an `x`, a `y` and perhaps a `width`. Returns the new width of the whole.
 */
function squeeze(things, width, { nodesep, edgesep, marginx }) {
  const room = (thing) => (thing.width > 1 ? thing.width + nodesep : edgesep);
  const ranks = [...Map.groupBy(things, (thing) => Math.round(thing.y)).values()];
  const needed = ranks.map((rank) => rank.reduce((sum, thing) => sum + room(thing), 2 * marginx));
  const goal = needed.reduce((a, b) => Math.max(a, b), MAX_FRAME_WIDTH);
  if (width <= goal) return width;
  for (const rank of ranks) {
    let edge = marginx;
    for (const thing of rank.sort((a, b) => a.x - b.x)) {
      thing.x = Math.max((thing.x * goal) / width, edge + room(thing) / 2);
      edge = thing.x + room(thing) / 2;
    }
    edge = goal - marginx;
    for (const thing of rank.toReversed()) {
      thing.x = Math.min(thing.x, edge - room(thing) / 2);
      edge = thing.x - room(thing) / 2;
    }
  }
  return goal;
}
