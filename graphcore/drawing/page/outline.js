// Divides the source into layers and runs of layers. Later steps inherit the division, so an
// overview keeps its shape from pass to pass.
"use strict";

/** So many boxes in a column can be read on a laptop's screen. */
const MAX_OVERVIEW = 16;

/** A longer list of layers is cut into at most `MAX_RUNS` runs. */
const MAX_LISTED = 48;
const MAX_RUNS = 10;

/** Work on weights alone, up to this many ops deep, belongs to the layer that reads it. */
const MAX_SIDE_DEPTH = 8;

const NO_HOME = { parts: [], turn: 0 };

/** Gives each node its `home`: its `turn` from the input on, and the `parts` around it. */
function outline(step) {
  const order = scheduled(step);
  const places = new Map(order.map((node, at) => [node, at]));
  const crossing = valuesCrossing(order, places);
  let count = 0;

  // An item is a node, or a part with `items` of its own.
  const part = (items, fields) => ({ id: count++, items, first: firstOf(items[0]), ...fields });
  const firstOf = (item) => item.first ?? item;

  const inRuns = (items, most) => {
    if (items.length <= most) return items;
    const runs = Math.min(MAX_RUNS, Math.ceil(items.length / (most / 4)));
    const cost = (at) => crossing[places.get(firstOf(items[at]))];
    const cuts = narrowCuts(items.length, runs, cost);
    const run = (cut, at) => inRuns(items.slice(cut, cuts[at + 1]), MAX_LISTED);
    return cuts.map((cut, at) => part(run(cut, at), { number: at + 1 }));
  };
  const inLayers = (nodes, depth, most) => {
    const groups = consecutive(nodes, (node) => node.path[depth]?.title ?? node);
    if (groups.length === 1 && nodes[0].path[depth]) return inLayers(nodes, depth + 1, most);
    const layer = (own) => part(inLayers(own, depth + 1, MAX_LISTED), innermostAround(own, depth));
    return inRuns(
      groups.map((own) => (own[0].path[depth] ? layer(own) : own[0])),
      most,
    );
  };
  const settle = (item, parts) => {
    if (item.items) item.items.forEach((each) => settle(each, [...parts, item]));
    else item.home = { parts, turn: places.get(item) };
  };
  inLayers(order, 0, MAX_OVERVIEW).forEach((item) => settle(item, []));
  for (const node of step.nodes.toReversed()) node.home ??= node.users[0].home;
}

/** Gives the nodes of a later step the homes of their origins, or else of their neighbours. */
function inheritHomes(step) {
  for (const node of [...step.ghosts, ...step.nodes]) {
    const homes = [node.origin, ...node.merged].map((x) => x?.home).filter(Boolean);
    node.home = homes.sort((a, b) => a.turn - b.turn)[0];
  }
  for (const node of step.nodes.toReversed()) node.home ??= node.users[0]?.home;
  for (const node of step.nodes) node.home ??= node.operands[0]?.home ?? NO_HOME;
}

/** The layers around a node: its model's modules and its model's node, or else its line. */
function pathOf({ model_node: own, source, quote, gradient_of }) {
  const named = (title, note) => ({ title: gradient_of ? `gradient of ${title}` : title, note });
  if (!own) return source ? [named(`${baseName(source.file)}:${source.line}`, quote)] : [];
  const [words, joint] = own.layer ? [own.layer.split("."), "."] : [own.name.split("/"), "/"];
  const types = new Map([...own.outer_layers, [own.layer, own.layer_type]]);
  const modules = (own.layer ? words : words.slice(0, -1)).map((_, at) => {
    const title = words.slice(0, at + 1).join(joint);
    return title && { ...named(title), type: types.get(title) };
  });
  return [
    ...modules.filter(Boolean),
    { ...named(own.name, own.op), isInModule: Boolean(own.layer) },
  ];
}

/** The most telling of the layers, from `depth` in, that hold all of these nodes. */
function innermostAround(nodes, depth) {
  const holdsAll = ({ title }, at) => nodes.every((node) => node.path[at]?.title === title);
  const tells = (layer, at) => at === depth || (!layer.isInModule && holdsAll(layer, at));
  return nodes[0].path.findLast(tells);
}

/** Orders the nodes from the input on, staying in a layer for as long as any of it is ready. */
function scheduled(step) {
  const [depths, fed] = [new Map(), new Set(step.inputs)];
  for (const node of step.nodes) {
    depths.set(
      node,
      node.operands.reduce((most, x) => Math.max(most, depths.get(x) + 1), 0),
    );
    if (node.operands.some((x) => fed.has(x))) fed.add(node);
  }
  const isAside = (node) =>
    node.users.length &&
    (!node.operands.length || (!fed.has(node) && depths.get(node) < MAX_SIDE_DEPTH));
  const deepestFirst = (node) => node.operands.toSorted((a, b) => depths.get(b) - depths.get(a));
  const walk = postorder([...step.results, ...step.nodes], deepestFirst).filter((x) => !isAside(x));

  const layerOf = (node) => node.path.at(-1)?.title;
  const [waiting, ready, order] = [new Map(), new Map(), new Set()];
  const enlist = (node) => {
    if (!ready.has(layerOf(node))) ready.set(layerOf(node), []);
    ready.get(layerOf(node)).push(node);
  };
  walk.forEach((node) => (node.path = pathOf(node)));
  for (const node of walk) {
    waiting.set(node, node.operands.filter((x) => x.path).length);
    if (!waiting.get(node)) enlist(node);
  }
  for (const start of walk) {
    const queue = order.has(start) ? [] : ready.get(layerOf(start));
    while (queue.length) {
      const node = queue.pop();
      order.add(node);
      for (const user of node.users.filter((x) => x.path)) {
        waiting.set(user, waiting.get(user) - 1);
        if (!waiting.get(user)) enlist(user);
      }
    }
  }
  return [...order];
}

/** Each vertex that `roots` reach, after its `children`. A graph may be deeper than the stack. */
function postorder(roots, children) {
  const [order, seen, stack] = [[], new Set(), [[undefined, roots.values()]]];
  while (stack.length) {
    const { value, done } = stack.at(-1)[1].next();
    if (done) order.push(stack.pop()[0]);
    else if (!seen.has(value)) stack.push([value, children(value).values()]);
    seen.add(value);
  }
  return order.slice(0, -1);
}

/** For each place in `order`, how many values are made before it and read from it on. */
function valuesCrossing(order, places) {
  const changes = Array(order.length + 1).fill(0);
  order.forEach((node, at) => {
    changes[at + 1] += 1;
    changes[node.users.reduce((last, x) => Math.max(last, places.get(x) ?? at), at) + 1] -= 1;
  });
  let total = 0;
  return changes.map((change) => (total += change));
}

/** Where each of `runs` starts: about evenly apart, at the least `cost` nearby. */
function narrowCuts(length, runs, cost) {
  const leeway = Math.floor(length / runs / 3);
  return Array.from({ length: runs }, (_, run) => {
    const even = Math.round((run * length) / runs);
    const near = Array.from({ length: 2 * leeway + 1 }, (_, at) => even - leeway + at);
    return run && near.reduce((best, at) => (cost(at) < cost(best) ? at : best), even);
  });
}

function consecutive(items, keyOf) {
  const groups = [];
  items.forEach((item, at) => {
    if (at && keyOf(item) === keyOf(items[at - 1])) groups.at(-1).push(item);
    else groups.push([item]);
  });
  return groups;
}
