// Places boxes and routes arrows with dagre, a frame at a time, the innermost first. dagre's own
// clusters would stretch each frame across the drawing, and take longer.
"use strict";

/** In pixels. */
const SPACING = { nodesep: 14, edgesep: 8, ranksep: 26, marginx: 12, ranker: "tight-tree" };
const TITLE_HEIGHT = 22;
const FOOT_HEIGHT = 10;

/** The inside of a frame. Values enter by ports along its top, and leave along its bottom. */
class Sheet {
  constructor(frame) {
    this.frame = frame;
    this.entries = new Map();
    this.exits = new Map();
    this.edges = [];
    this.known = new Map();
  }

  /** The one of `entries` or `exits` that carries the value of a box. */
  port(ports, box) {
    if (!ports.has(box)) ports.set(box, { width: 1, height: 1 });
    return ports.get(box);
  }

  /** An edge from a frame starts at its port `exit`, and one to a frame ends at its `entry`. */
  connect(from, to, { exit, entry }, items) {
    const [start, end] = [exit ?? from, entry ?? to];
    if (!this.known.has(start)) this.known.set(start, new Map());
    if (!this.known.get(start).has(end)) {
      const edge = { from, to, exit, entry, head: "item" in end, ends: new Set() };
      this.known.get(start).set(end, edge);
      this.edges.push(edge);
    }
    items.forEach((item) => this.known.get(start).get(end).ends.add(item));
  }

  /** Lays out what is inside, which gives the frame its size. */
  solve() {
    const { frame, edges } = this;
    const inner = edges.filter(({ from, to }) => from.item && to.item);
    const ranks = ranksOf(frame.children, inner);
    narrow(ranks, inner);
    const last = Math.max(0, ...ranks.values());
    this.entries.forEach((port) => ranks.set(port, -1));
    this.exits.forEach((port) => ranks.set(port, last + 1));

    const graph = new dagre.graphlib.Graph({ multigraph: true }).setGraph({ ...SPACING });
    this.vertices = [...frame.children, ...this.entries.values(), ...this.exits.values()];
    const keys = new Map(this.vertices.map((vertex, at) => [vertex, `v${at}`]));
    keys.forEach((key, vertex) => graph.setNode(key, (vertex.shape = sizeOf(vertex))));
    const routes = edges.map(({ from, to }, at) => {
      const span = ranks.get(to) - ranks.get(from);
      const [upper, lower] = span > 0 ? [from, to] : [to, from];
      const route = { minlen: Math.abs(span) };
      graph.setEdge(keys.get(upper), keys.get(lower), route, `e${at}`);
      return () => (span > 0 ? route.points : route.points.toReversed());
    });
    // dagre would put all the boxes that have no edge in its first rank.
    const tied = new Set(edges.flatMap(({ from, to }) => [from, to]));
    for (const box of frame.children.filter((x) => !tied.has(x) && ranks.get(x))) {
      graph.setNode("top", { width: 0, height: 0 });
      graph.setEdge("top", keys.get(box), { minlen: ranks.get(box) });
    }
    if (keys.size) dagre.layout(graph);
    edges.forEach((edge, at) => (edge.points = routes[at]()));

    const { width = 0, height = 0 } = graph.graph();
    const bends = edges.flatMap((edge) => edge.points.slice(1, -1));
    this.width = squeeze(
      [...this.vertices.map((vertex) => vertex.shape), ...bends],
      width,
      SPACING,
    );
    const rows = Map.groupBy(this.vertices, ({ shape }) => Math.round(shape.y));
    const lane = ({ x, y }) => {
      const row = rows.get(Math.round(y));
      const height = row?.reduce((most, box) => Math.max(most, box.height), 0);
      return row ? [{ x, y, height }] : [];
    };
    // An edge has a lane in each rank of boxes that it leaves, passes or enters.
    for (const edge of edges)
      edge.lanes = [edge.from.shape, ...edge.points.slice(1, -1), edge.to.shape].flatMap(lane);
    const title = frame.parent ? columnsOf(frameTitle(frame.item)) : 0;
    frame.width = Math.max(this.width, CHARACTER_WIDTH * title + 2 * PADDING);
    const foot = this.exits.size && this.isFlush(height) ? 0 : FOOT_HEIGHT;
    frame.height = TITLE_HEIGHT + height + foot;
  }

  /** Whether only ports lie along the bottom. */
  isFlush(height) {
    return this.frame.children.every(({ shape }) => shape.y + shape.height / 2 < height - 1);
  }

  /** Moves what is inside to where the frame has been put. */
  settle() {
    const { x, y, height } = this.frame;
    const moved = (at) => ({
      x: at.x + x - this.width / 2,
      y: at.y + y - height / 2 + TITLE_HEIGHT,
    });
    for (const vertex of this.vertices) Object.assign(vertex, moved(vertex.shape));
    for (const edge of this.edges) edge.lanes.forEach((x) => Object.assign(x, moved(x)));
  }
}

const sizeOf = ({ width, height }) => ({ width, height });

const frameTitle = (block) => shortened(`\u25be ${block.title}`, MAX_CHARACTERS.other);

/** Gives boxes and frames their centres. An edge has `points`, and items for its `ends`. */
function layOut({ outermost, arrows }) {
  const within = (box) => [box, ...(box.children ?? []).flatMap(within)];
  const all = within(outermost);
  const sheets = new Map(all.filter((x) => x.children).map((frame) => [frame, new Sheet(frame)]));
  arrows.forEach((arrow) => route(arrow, sheets));

  [...sheets.values()].toReversed().forEach((sheet) => sheet.solve());
  const { width, height } = outermost;
  Object.assign(outermost, { x: width / 2, y: height / 2 });
  sheets.forEach((sheet) => sheet.settle());
  const edges = [...sheets.values()].flatMap((sheet) => sheet.edges);
  edges.forEach(straighten);
  return { width, height, boxes: all.slice(1), edges };
}

/** Leads an arrow out of the frames around its start, and into those around its end. */
function route([from, to], sheets) {
  const around = new Set(ancestorsOf(from));
  const common = ancestorsOf(to).find((frame) => around.has(frame));
  const items = [from.item, to.item];
  let [source, target, exit, entry] = [from, to];
  for (; source.parent !== common; source = source.parent) {
    const sheet = sheets.get(source.parent);
    const port = sheet.port(sheet.exits, from);
    sheet.connect(source, port, { exit }, items);
    exit = port;
  }
  for (; target.parent !== common; target = target.parent) {
    const sheet = sheets.get(target.parent);
    const port = sheet.port(sheet.entries, from);
    sheet.connect(port, target, { entry }, items);
    entry = port;
  }
  sheets.get(common).connect(source, target, { exit, entry }, items);
}

/**
 * Leads an edge out at a box's bottom and in at the next one's top. It runs straight down its
 * lanes and turns only between ranks, where it can pass behind no box.
 */
function straighten(edge) {
  const { lanes, from, to } = edge;
  const down = Math.sign(to.y - from.y);
  const side = (box, toward, sign) => {
    const reach = box.width / 3;
    const x = box.x + Math.max(-reach, Math.min(reach, (toward.x - box.x) / 5));
    return { x, y: box.y + (sign * box.height) / 2 };
  };
  const exit = edge.exit ?? side(from, lanes[1], down);
  const entry = edge.entry ?? side(to, lanes.at(-2), -down);
  [lanes[0].x, lanes.at(-1).x] = [exit.x, entry.x];
  const turns = lanes.slice(1).flatMap((next, at) => {
    const last = lanes[at];
    const [start, end] = [last.y + (down * last.height) / 2, next.y - (down * next.height) / 2];
    const point = ({ x }, share) => ({ x, y: start + (end - start) * share });
    return [point(last, 0), point(last, 0.3), point(next, 0.55), point(next, 1)];
  });
  // An arrowhead takes its direction from the last segment, which must have a length.
  edge.points = [exit, ...turns.filter(({ y }) => Math.abs(y - entry.y) > 1), entry];
}
