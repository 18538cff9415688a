// Turns a layout into SVG, and marks in it what is selected and what a search has found.
"use strict";

class Drawing {
  /** `select` is called with the node or the group that is clicked. */
  constructor(layout, select) {
    this.layout = layout;
    this.edges = layout.edges.map((edge) => [edge.ends, drawEdge(edge)]);
    const groups = layout.groups.map((each) => [each.group, drawGroup(each)]);
    const boxes = layout.boxes.map((each) => [each.node, drawBox(each)]);
    this.items = [...groups, ...boxes];
    for (const [item, element] of this.items) element.addEventListener("click", () => select(item));
    this.elements = [...groups, ...this.edges, ...boxes].map(([, element]) => element);
  }

  mark(selected, matches) {
    for (const [item, element] of this.items) {
      element.classList.toggle("selected", item === selected);
      element.classList.toggle("match", matches.has(item));
    }
    for (const [ends, path] of this.edges) {
      path.classList.toggle("selected", ends.includes(selected));
    }
  }

  copiesOf(node) {
    return this.layout.boxes.filter((box) => box.node === node);
  }
}

function framed({ x, y, width, height }, classes, ...children) {
  const transform = `translate(${x - width / 2} ${y - height / 2})`;
  const outline = svg("rect", { width, height, rx: 6 });
  return svg("g", { class: classes, transform }, outline, ...children);
}

function drawBox(box) {
  const { node, lines, link, width } = box;
  const classes = ["node", link ? "link" : node.roles.length ? "result" : ""];
  if (["input", "variable", "constant"].includes(node.op)) classes.push(node.op);
  const texts = lines.map((line, at) =>
    svg("text", { x: width / 2, y: PADDING + LINE_HEIGHT * (at + 0.8) }, line),
  );
  return framed(box, classes.join(" "), ...texts, svg("title", {}, node.text));
}

function drawGroup(box) {
  const { title } = box.group;
  const room = Math.round((box.width - PADDING) / CHARACTER_WIDTH);
  const text = svg("text", { x: PADDING, y: LINE_HEIGHT - 2 }, shortened(title, room));
  return framed(box, "group", text, svg("title", {}, title));
}

/** Rounds each corner, by curving from the middle of one segment to the middle of the next. */
function drawEdge({ points, head }) {
  const at = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  const between = (a, b) => at({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  const curves = points.slice(1, -1).map((p, i) => `Q${at(p)} ${between(p, points[i + 2])}`);
  const start = `M${at(points[0])} L${between(points[0], points[1])}`;
  const d = `${start} ${curves.join(" ")} L${at(points.at(-1))}`;
  return svg("path", { class: head ? "edge head" : "edge", d });
}
