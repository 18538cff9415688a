// Places boxes and routes arrows with dagre: inside each group first, and then between the groups.
// dagre's own clusters would stretch each kernel across the drawing, and take longer.
"use strict";

/** In pixels. */
const OUTER_SPACING = { nodesep: 24, edgesep: 10, ranksep: 44, marginx: 20, marginy: 20 };
const INNER_SPACING = { nodesep: 14, edgesep: 8, ranksep: 22, marginx: 12, marginy: 0 };

/** Heavier than all of a port's other edges, so that it stays on its side of the frame. */
const PORT_WEIGHT = 1000;

/** A dagre graph of our own objects. It gives vertices an `x` and a `y`, and edges `points`. */
class Sheet {
  constructor(spacing) {
    this.graph = new dagre.graphlib.Graph({ multigraph: true }).setGraph({ ...spacing });
    this.keys = new Map();
  }

  add(vertex) {
    if (!this.keys.has(vertex)) this.keys.set(vertex, `v${this.keys.size}`);
    this.graph.setNode(this.keys.get(vertex), vertex);
    return this.keys.get(vertex);
  }

  connect(from, to, edge) {
    this.graph.setEdge(this.add(from), this.add(to), edge, `e${this.graph.edgeCount()}`);
    return edge;
  }

  /** Returns the size of the whole. */
  solve() {
    if (this.keys.size) dagre.layout(this.graph);
    const { width = 0, height = 0 } = this.graph.graph();
    return { width, height };
  }
}

/** The box around a group. Values enter by ports along its top, and leave along its bottom. */
class Frame {
  constructor(group) {
    this.group = group;
    this.sheet = new Sheet(INNER_SPACING);
    this.entries = new Map();
    this.exits = new Map();
    this.edges = [];
  }

  connect(from, to, edge) {
    this.edges.push(this.sheet.connect(from, to, edge));
  }

  /** The port by which the value of a box inside leaves, on its way to `user`. */
  exit(box, user) {
    if (!this.exits.has(box)) {
      const port = { ...newPort(), ends: [box.node] };
      this.exits.set(box, port);
      this.connect(box, port, { ends: port.ends });
    }
    this.exits.get(box).ends.push(user.node);
    return this.exits.get(box);
  }

  /** The port by which the value of a box outside enters, on its way to `user`. */
  entry(box, user) {
    if (!this.entries.has(box)) this.entries.set(box, { ...newPort(), ends: [box.node] });
    const port = this.entries.get(box);
    port.ends.push(user.node);
    this.connect(port, user, { ends: [box.node, user.node], head: true });
    return port;
  }

  /** Lays out what is inside, between two unseen vertices. That gives the frame its size. */
  solve() {
    const { sheet } = this;
    const [top, bottom] = [newPort(), newPort()];
    const vertices = (keys) => keys.map((key) => sheet.graph.node(key));
    const [first, last] = [vertices(sheet.graph.sources()), vertices(sheet.graph.sinks())];
    const tie = (vertex) => (vertex.node ? { minlen: 2, weight: 0 } : { weight: PORT_WEIGHT });
    first.forEach((vertex) => sheet.connect(top, vertex, tie(vertex)));
    last.forEach((vertex) => sheet.connect(vertex, bottom, tie(vertex)));
    this.inside = this.sheet.solve();
    const title = CHARACTER_WIDTH * shortened(this.group.title).length + PADDING;
    this.width = Math.max(this.inside.width, title);
    this.height = this.inside.height - INNER_SPACING.ranksep;
  }

  /** Moves what is inside to where the frame has been put. */
  settle() {
    const points = [...this.sheet.keys.keys(), ...this.edges.flatMap((edge) => edge.points)];
    for (const point of points) {
      point.x += this.x - this.inside.width / 2;
      point.y += this.y - this.height / 2;
    }
  }
}

const newPort = () => ({ width: 1, height: 1 });

/** Gives boxes and frames their centres. An edge has `points`, and nodes for its `ends`. */
function layOut({ boxes, arrows }) {
  const outer = new Sheet(OUTER_SPACING);
  const frames = new Map();
  const frameOf = (box) => (box.link ? undefined : frames.get(box.node.group));
  for (const box of boxes) {
    const { group } = box.node;
    if (group && !box.link && !frames.has(group)) frames.set(group, new Frame(group));
    frameOf(box)?.sheet.add(box);
    outer.add(frameOf(box) ?? box);
  }

  const crossings = [];
  for (const [from, to] of arrows) {
    const [source, target, ends] = [frameOf(from), frameOf(to), [from.node, to.node]];
    if (source && source === target) {
      source.connect(from, to, { ends, head: true });
      continue;
    }
    const arrived = target?.entries.has(from);
    const [exit, entry] = [source?.exit(from, to), target?.entry(from, to)];
    const edge = { ends: entry?.ends ?? ends, head: !entry, exit, entry };
    if (!arrived) crossings.push(outer.connect(source ?? from, target ?? to, edge));
  }

  frames.forEach((frame) => frame.solve());
  const size = outer.solve();
  frames.forEach((frame) => frame.settle());
  crossings.forEach(joinToPorts);
  const edges = [...crossings, ...[...frames.values()].flatMap((frame) => frame.edges)];
  return { ...size, groups: [...frames.values()], boxes, edges };
}

/** dagre aims an edge at the middle of a frame. This leads it straight into the port instead. */
function joinToPorts({ points, exit, entry }) {
  const level = (port, gap, share) => ({ x: port.x, y: port.y + (gap.y - port.y) * share });
  // Between neighbouring ranks nothing is in the way, wherever dagre has put the bend.
  if (points.length === 3) points[1].x = ((exit ?? points[0]).x + (entry ?? points[2]).x) / 2;
  if (exit) points.splice(0, 1, exit, level(exit, points[1], 0.8));
  if (entry) points.splice(-1, 1, level(entry, points.at(-2), 0.8), entry);
}
