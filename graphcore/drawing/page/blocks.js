// Nests the nodes of a step in blocks that open and close: layers, runs, kernels and regions.
//
// A block has a `key` that lasts from step to step, a `title`, a `note`, its `children`, and all
// the nodes `inside` it. Each node and block has its `parent`.
"use strict";

/** The first inputs are drawn once, above all else. More would make the overview too wide. */
const MAX_TOP_INPUTS = 4;

/** Gives a step its `root`, and its `blocks` by key. In a small model they all start open. */
function nest(step, isSmall) {
  const nodes = [...step.nodes, ...step.ghosts];
  const tops = step.inputs.slice(0, MAX_TOP_INPUTS);
  // A leaf, such as a weight, is drawn beside each reader. Else its arrows would cross everything.
  for (const node of nodes) {
    for (const x of node.operands) if (!x.operands.length && !tops.includes(x)) x.reader ??= node;
  }
  adoptStrays(step);
  step.blocks = new Map();

  const block = (fields, children) => {
    const made = Object.assign(fields, { step, children, startsOpen: isSmall });
    children.forEach((child) => (child.parent = made));
    made.inside = children.flatMap((child) => child.inside ?? [child]);
    made.groups = made.members ? [made] : children.flatMap((child) => child.groups ?? []);
    step.blocks.set(made.key, made);
    return made;
  };
  const ofPart = (key, part, children) => {
    const made = block({ key, kind: part?.title ? "layer" : "run" }, children);
    return Object.assign(made, captionOf(made, part));
  };

  /** Leaves up to `most` units as they are, and puts more in the parts that are their homes. */
  const arranged = (units, key, most, depth = 0) => {
    if (units.length <= most) return units;
    const byPart = Map.groupBy(units, (unit) => unit.home.parts[depth] ?? unit);
    if (byPart.size === 1) return arranged(units, key, most, depth + 1);
    const inner = (own) => arranged(own, key, MAX_OVERVIEW, depth + 1);
    const found = [...byPart].map(([part, own]) =>
      own.length > 1 ? ofPart(`${key}p${part.id}`, part, inner(own)) : own[0],
    );
    if (found.length <= 2 * MAX_LISTED) return found;
    // A pass has made very many nodes of one.
    const runs = Map.groupBy(found, (_, at) => Math.floor(at / MAX_LISTED));
    const prefix = `${key}p${units[0].home.parts[depth - 1]?.id}c`;
    return [...runs].map(([at, own]) => ofPart(prefix + at, undefined, own));
  };

  const drawn = nodes.filter((node) => !node.reader && !tops.includes(node));
  const byOwner = Map.groupBy(drawn, (node) => node.group ?? node.scope);
  const byScope = Map.groupBy(step.groups, (group) => siteOf(group)?.scope);
  const ofGroup = (group) => {
    block(group, arranged(byOwner.get(group) ?? [], group.key, MAX_LISTED));
    const note = dotted(kindsAmong(group.inside), group.main && originOf(group.main));
    return Object.assign(group, { kind: "kernel", note, home: siteOf(group)?.home ?? NO_HOME });
  };
  const ofRegion = (region) => {
    const { holder, name } = region;
    const key = `r${holder.identity}${name}`;
    block(Object.assign(region, { key, kind: "region" }), contents(region, key, MAX_LISTED));
    region.startsOpen ||= region.inside.length <= MAX_LISTED;
    const title = `${name} of ${holder.op} ${holder.name}`;
    return Object.assign(region, { title, note: sizeNote(region), home: holder.home });
  };
  const contents = (scope, key, most) => {
    const regions = step.regions.filter((region) => region.holder.scope === scope).map(ofRegion);
    const groups = (byScope.get(scope) ?? []).map(ofGroup);
    const units = [...groups, ...regions, ...(byOwner.get(scope) ?? [])];
    return arranged(
      units.sort((a, b) => a.home.turn - b.home.turn),
      key,
      most,
    );
  };
  step.root = block({ key: "" }, [...tops, ...contents(undefined, "", MAX_OVERVIEW)]);
  step.blocks.delete("");

  for (const leaf of nodes.filter((node) => node.reader)) {
    leaf.parent = leaf.reader.parent;
    ancestorsOf(leaf).forEach((each) => each.inside.push(leaf));
  }
}

/** Draws a node that is in no group, such as a view, with its first reader or with its operand. */
function adoptStrays({ groups, nodes }) {
  const mayJoin = (node) => node.op !== "input" && !node.bodies;
  const isStray = (node) => !node.group && node.operands.length && mayJoin(node);
  const adopt = (node, neighbours) => {
    if (isStray(node))
      node.group = neighbours.find((x) => x.group && x.scope === node.scope)?.group;
  };
  if (!groups.length) return;
  // One kernel may run a whole loop. It is drawn inside the body, which is thus always seen.
  for (const node of nodes.filter((x) => x.group)) {
    if (!mayJoin(node) || node.scope !== node.group.main.scope) node.group = undefined;
  }
  nodes.toReversed().forEach((node) => node.op === "result" || adopt(node, node.users));
  nodes.forEach((node) => adopt(node, node.operands));
}

/** The node by which a kernel is drawn. One with none, such as a copy, goes by a neighbour's. */
function siteOf({ main, step, id, place }) {
  if (main) return main;
  const others = step.groups.filter((x) => x.main);
  const distance = (x) => Math.abs(x.id - id) + (x.place === place ? 0 : step.groups.length);
  return others.sort((a, b) => distance(a) - distance(b))[0]?.main;
}

/** All that can be selected in a step. */
const itemsOf = ({ groups, blocks, nodes, ghosts }) => [
  ...new Set([...groups, ...blocks.values(), ...nodes, ...ghosts]),
];

const canOpen = (item) => item.children?.length > 0;

/** The blocks around a node or a block, the innermost first. */
function ancestorsOf(item) {
  return item.parent ? [item.parent, ...ancestorsOf(item.parent)] : [];
}

function originOf(node) {
  const line = node.source && `${baseName(node.source.file)}:${node.source.line}`;
  const own = modelNameOf(node) ?? line;
  return own && node.gradient_of ? `gradient of ${own}` : own;
}

function captionOf(block, part) {
  if (part?.title) {
    const { title: name, type, note } = part;
    return { name, title: type ? `${name} (${type})` : name, note: note || sizeNote(block) };
  }
  const numbers = block.groups.map((group) => group.id).sort((a, b) => a - b);
  const [first, last] = part
    ? endsOf(part)
    : [0, -1].map((at) => originOf(block.inside.at(at) ?? {}));
  const span =
    first === last
      ? `${first ?? "the graph"}, part ${part?.number ?? ""}`.trim()
      : `${first} to ${last}`;
  if (numbers.length < 2) return { title: span, note: sizeNote(block) };
  const noun = block.groups[0].ops ? "kernel" : "fused group";
  const range = `${noun}s ${numbers[0]} to ${numbers.at(-1)}`;
  const isAll = numbers.at(-1) - numbers[0] === numbers.length - 1;
  const title = isAll ? range : `${numbers.length} of the ${range}`;
  return { title, note: dotted(kindsAmong(block.inside), first && `from ${first}`) };
}

/** The names of the first and the last layer of a run. */
function endsOf(run) {
  const end = (item, at) =>
    item.title ?? (item.items ? end(item.items.at(at), at) : originOf(item));
  return [end(run, 0), end(run, -1)];
}

function sizeNote({ inside }) {
  const count = counted(inside.filter((node) => !node.ghost).length, "node");
  return dotted(kindsAmong(inside), count);
}

/** The time of a block's kernels, if they were timed. */
const secondsIn = (block) => block.groups.reduce((sum, group) => sum + (group.seconds ?? 0), 0);
