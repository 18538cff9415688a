// What there is to draw of one part of a step. What lies in other parts appears as links to it.
"use strict";

/** In pixels, for the font that page.css gives the canvas. */
const CHARACTER_WIDTH = 7.3;
const LINE_HEIGHT = 15;
const PADDING = 6;

/** A longer line is cut. The details have it whole. */
const MAX_CHARACTERS = 36;

/** A node with more operands in other parts, such as a long concatenation, lists them instead. */
const MAX_LINKS = 8;

/** Gives the boxes with their sizes, and the arrows, each `[from, to]`, between them. */
function boxesOf(nodes) {
  const own = (node) => sized(node, [node.label, node.type, ...node.roles.slice(0, 2)], false);
  const boxes = new Map(nodes.map((node) => [node, own(node)]));
  const [onward, arrows] = [[], []];
  const elsewhere = (node) => node.part !== nodes[0].part;
  for (const node of nodes) {
    const far = node.operands.filter(elsewhere).slice(0, MAX_LINKS);
    for (const x of [...node.operands.filter((x) => !elsewhere(x)), ...far]) {
      if (!boxes.has(x)) boxes.set(x, sized(x, [x.label, `from part ${x.part + 1}`], true));
      arrows.push([boxes.get(x), boxes.get(node)]);
    }
    const [user, ...others] = node.users.filter(elsewhere);
    if (user) {
      const label = others.length ? `${user.label} +${others.length}` : user.label;
      onward.push(sized(user, [label, `in part ${user.part + 1}`], true));
      arrows.push([boxes.get(node), onward.at(-1)]);
    }
  }
  return { boxes: [...boxes.values(), ...onward], arrows };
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
