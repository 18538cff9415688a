// What there is to draw of one part of a step. What lies in other parts appears as links to it.
"use strict";

/** In pixels, for the font that page.css gives the canvas. */
const CHARACTER_WIDTH = 7.3;
const LINE_HEIGHT = 15;
const PADDING = 6;

/** A longer line is cut. The details have it whole. */
const MAX_CHARACTERS = 48;

/** A node with more operands in other parts, such as a long concatenation, lists them instead. */
const MAX_LINKS = 8;

/**
 * Gives the boxes with their sizes, and the arrows, each `[from, to]`, between them.
 *
 * A leaf, such as a weight, and a link are repeated beside each node or group that reads them.
 * Else their arrows would cross the whole drawing, from the forward pass to the optimizer.
 */
function boxesOf(nodes) {
  const own = (node) => sized(node, [node.label, node.type, ...node.roles.slice(0, 2)], false);
  const elsewhere = (node) => node.part !== nodes[0].part;
  const single = nodes.filter((node) => !isLeaf(node) || node.users.every(elsewhere));
  const boxes = new Map(single.map((node) => [node, own(node)]));
  const arrows = [];

  const operandBox = (x, user) => {
    const key = boxes.has(x) ? x : `${x.id} ${user.group?.title ?? user.id}`;
    const link = () => sized(x, [x.label, `from part ${x.part + 1}`], true);
    if (!boxes.has(key)) boxes.set(key, elsewhere(x) ? link() : own(x));
    return boxes.get(key);
  };
  for (const node of single) {
    const far = node.operands.filter(elsewhere).slice(0, MAX_LINKS);
    for (const x of [...node.operands.filter((x) => !elsewhere(x)), ...far]) {
      arrows.push([operandBox(x, node), boxes.get(node)]);
    }
    const [user, ...others] = node.users.filter(elsewhere);
    if (user) {
      const label = others.length ? `${user.label} +${others.length}` : user.label;
      const link = sized(user, [label, `in part ${user.part + 1}`], true);
      boxes.set(link, link);
      arrows.push([boxes.get(node), link]);
    }
  }
  return { boxes: [...boxes.values()], arrows };
}

function sized(node, texts, link) {
  const lines = texts.map((text) => shortened(text));
  const width = CHARACTER_WIDTH * Math.max(...lines.map(columnsOf)) + 4 * PADDING;
  return { node, lines, link, width, height: LINE_HEIGHT * lines.length + 2 * PADDING };
}

function shortened(text, most = MAX_CHARACTERS) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}\u2026` : text;
}

/** East Asian scripts and emoji are about twice as wide as Latin letters. */
function columnsOf(text) {
  return [...text].reduce((sum, each) => sum + (each.codePointAt(0) >= 0x2e80 ? 2 : 1), 0);
}
