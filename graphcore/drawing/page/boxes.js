// What there is to draw of a step: a box for each node and closed block, and a frame for each
// open one.
"use strict";

/** In pixels, for the font that page.css gives the canvas. */
const CHARACTER_WIDTH = 7.3;
const LINE_HEIGHT = 15;
const PADDING = 6;

/** A longer line is cut. The details have it whole. */
const MAX_CHARACTERS = { node: 48, kernel: 26, other: 60 };

/**
 * Gives the outermost frame, and the arrows, each `[from, to]`, between the boxes.
 *
 * Each box and frame has its `item`, and the frame that is its `parent`. A frame has `children`.
 */
function boxesOf(root, isOpen) {
  const [shownBy, assistants] = [new Map(), []];
  const build = (item, parent) => {
    if (parent && !(canOpen(item) && isOpen(item))) {
      const box = sized(item, parent);
      if (item.members && !canOpen(item)) assistants.push(box);
      for (const node of item.inside ?? [item]) if (!node.reader) shownBy.set(node, box);
      return box;
    }
    const frame = { item, parent, leaves: new Map() };
    frame.children = item.children.map((child) => build(child, frame));
    return frame;
  };
  const outermost = build(root);

  const arrows = [];
  for (const [node, to] of shownBy) {
    for (const x of drawnOperands(node)) {
      const from = x.reader ? to.item === node && leafBeside(x, to) : shownBy.get(x);
      if (!from || from === to) continue;
      const isDirect = from.item === x && to.item === node;
      if (node.ghost) {
        // What is gone must not tie blocks together, or the overview would change its shape.
        if (isDirect && from.parent === to.parent) arrows.push([from, to]);
      } else if (isDirect) arrows.push([from, to]);
      else if (!isSpreadLeaf(x)) {
        const sources = readBy(node.group, x).map((each) => shownBy.get(each));
        sources.forEach((source) => source && source !== to && arrows.push([source, to]));
      }
    }
  }
  // A kernel with no node of its own, such as one that packs an operand, assists another.
  for (const box of assistants) {
    const { main, starts, id } = box.item;
    const other = shownBy.get(starts ?? main?.reader ?? main);
    const isLater = !starts && main?.group?.id < id;
    if (other) arrows.push(isLater ? [other, box] : [box, other]);
  }
  return { outermost, arrows };
}

/** Layers share these after `cse`, and an arrow for one would look like a skip connection. */
const isSpreadLeaf = ({ op, operands }) => op === "broadcast" && operands.every((x) => x.reader);

/** What a kernel loads to have `node`. It recomputes a cheap one that is drawn elsewhere. */
function readBy(group, node) {
  const recomputes = (x) => x.group && x.group !== group && x.kernels.includes(group);
  return postorder([node], (x) => (recomputes(x) ? x.operands : [])).filter((x) => !recomputes(x));
}

/** The operands of a loop or a branch go to the parameters of its body, and not to itself too. */
function drawnOperands({ operands, bodies = [] }) {
  const isGiven = (x) => x.users.some((user) => user.op === "input" && bodies.includes(user.scope));
  return bodies.length ? operands.filter((x) => bodies.includes(x.scope) || !isGiven(x)) : operands;
}

/** A kernel has one copy of a leaf. Elsewhere each reader has its own. */
function leafBeside(leaf, { item, parent }) {
  const key = parent.item.members ? leaf : `${leaf.id} ${item.id}`;
  if (!parent.leaves.has(key)) {
    parent.leaves.set(key, sized(leaf, parent));
    parent.children.push(parent.leaves.get(key));
  }
  return parent.leaves.get(key);
}

function sized(item, parent) {
  const most = MAX_CHARACTERS[item.members ? "kernel" : isNode(item) ? "node" : "other"];
  const lines = linesOf(item)
    .filter(Boolean)
    .map((text) => shortened(text, most));
  const width = CHARACTER_WIDTH * Math.max(...lines.map(columnsOf)) + 4 * PADDING;
  return { item, parent, lines, width, height: LINE_HEIGHT * lines.length + 2 * PADDING };
}

function linesOf(item) {
  if (!isNode(item)) {
    const outputs = item.inside.flatMap((node) => node.outputs);
    const [title, ...rest] = item.members ? kernelLines(item) : [item.title, item.note];
    return [
      canOpen(item) ? `\u25b8 ${title}` : title,
      ...rest,
      outputs.length && outputText(outputs.join(", ")),
    ];
  }
  const name = modelNameOf(item);
  const isSaid = isInner(item) || [item.label, item.parent.name, ...item.outputs].includes(name);
  const into = item.into && `now ${fullName(item.into)}`;
  return [item.label, !isSaid && name, into || shortType(item), ...item.roles.slice(0, 2)];
}

function kernelLines(group) {
  const { title, inside, main } = group;
  const [name, ...words] = title.split(": ");
  const labels = words.at(-1) || opsOf(group);
  return [[name, kindsAmong(inside)].filter(Boolean).join(": "), labels, main && modelNameOf(main)];
}

/** East Asian scripts and emoji are about twice as wide as Latin letters. */
function columnsOf(text) {
  return [...text].reduce((sum, each) => sum + (each.codePointAt(0) >= 0x2e80 ? 2 : 1), 0);
}
