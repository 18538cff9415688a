// The graph at one step of the compilation: its nodes, linked both ways, and cut into parts.
"use strict";

/** The time that a layout takes grows much faster than its nodes, so a part has about this many. */
const PART_NODES = 150;

/** To see a graph whole is worth a longer wait, up to this many nodes. */
const MAX_WHOLE_NODES = 300;

class Step {
  /** `data` has the fields of `graphc dump --format json`. */
  constructor(data, texts, lines) {
    const all = data.nodes.map((node, id) => ({ ...node, id, users: [], roles: [], kernels: [] }));
    // A node with no name is a number, which its user's label shows.
    this.nodes = all.filter((node) => node.name);
    for (const node of this.nodes) {
      const operands = node.operands.map((id) => all[id]);
      node.operands = [...new Set(operands.filter((x) => x.name))];
      node.operands.forEach((operand) => operand.users.push(node));
      node.label = labelOf(node, operands);
      node.place = node.source ? placeOf(node.source) : "";
      node.quote = node.source && lines[`${node.source.file}:${node.source.line}`];
    }
    data.outputs.forEach((id, at) => all[id].roles.push(`output ${at}`));
    data.updates.forEach(([old, next]) => all[next].roles.push(`next ${all[old].attrs.name}`));

    this.groups = data.groups.map((ids, id) => {
      const group = { id, title: data.titles[id], members: ids.map((at) => all[at]) };
      group.members.forEach((node) => (node.group = group));
      const kernel = data.kernels[id];
      if (!kernel) return Object.assign(group, { nodes: group.members });
      group.nodes = kernel.nodes.map((at) => all[at]).filter((node) => node.name);
      group.nodes.forEach((node) => node.kernels.push(group));
      return Object.assign(group, { loops: texts[kernel.loops], code: texts[kernel.code] });
    });
    this.parts = cutIntoParts(this.nodes);
    this.parts.forEach((part, at) => part.forEach((node) => (node.part = at)));
  }

  /** The node here that most resembles one of another step, among those from the same line. */
  counterpart(other) {
    const likeness = (node) =>
      ["label", "type", "text"].reduce((score, key) => 2 * score + (node[key] === other[key]), 0);
    const candidates = this.nodes.filter((node) => node.place === other.place);
    return candidates.reduce((a, b) => (likeness(b) > likeness(a) ? b : a), candidates[0]);
  }
}

function labelOf(node, operands) {
  if (node.op === "input" || node.op === "variable") return node.attrs.name;
  const number = (x) => String(typeof x === "number" && x % 1 ? Number(x.toPrecision(4)) : x);
  if (node.op === "full") return `full ${number(node.attrs.value)}`;
  if (operands.every((x) => x.name)) return node.op;
  return `${node.op} ${operands.map((x) => (x.name ? "_" : number(x.attrs.value))).join(", ")}`;
}

function placeOf({ file, line, function: name }) {
  return `${file.split(/[\\/]/).pop()}${line ? `:${line}` : ""}, in ${name}`;
}

const isLeaf = (node) => !node.operands.length && !node.group;

/** Keeps a group in one part if it fits, and puts a leaf with its first user. */
function cutIntoParts(nodes) {
  if (nodes.length <= MAX_WHOLE_NODES) return [nodes];
  const parts = [[]];
  const placed = new Set();
  const place = (node) => {
    if (!placed.has(node)) parts.at(-1).push(node);
    placed.add(node);
  };
  for (const node of nodes) {
    if (placed.has(node) || (isLeaf(node) && node.users.length)) continue;
    const together = node.group?.members ?? [node];
    const filled = parts.at(-1).length;
    if (filled && filled + together.length > PART_NODES) parts.push([]);
    for (const member of together) {
      for (const each of [...member.operands.filter(isLeaf), member]) {
        if (parts.at(-1).length >= PART_NODES && !placed.has(each)) parts.push([]);
        place(each);
      }
    }
  }
  return parts;
}

/** How many of each op a step has more, or fewer, than the one before: the largest change first. */
function changesBetween(before, after) {
  const gains = new Map();
  for (const [data, sign] of [[before, -1], [after, 1]]) {
    for (const { name, op } of data.nodes) if (name) gains.set(op, (gains.get(op) ?? 0) + sign);
  }
  return [...gains].filter(([, gain]) => gain).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
}
