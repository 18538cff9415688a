// Turns a layout into SVG, and marks in it what is selected and what a search has found.
"use strict";

class Drawing {
  /** `select` and `toggle` are called with the node or the block that is clicked. */
  constructor(layout, { select, toggle }) {
    this.layout = layout;
    this.copies = Map.groupBy(layout.boxes, (box) => box.item);
    this.edges = layout.edges.map((edge) => [edge.ends, drawEdge(edge)]);
    this.items = layout.boxes.map((box) => {
      const element = box.children ? drawFrame(box) : drawBox(box);
      element.addEventListener("click", ({ target }) => {
        const toggles = canOpen(box.item) && (!box.children || target.closest(".title"));
        (toggles ? toggle : select)(box.item);
      });
      return [box, element];
    });
    const frames = this.items.filter(([box]) => box.children);
    const boxes = this.items.filter(([box]) => !box.children);
    this.elements = [...frames, ...this.edges, ...boxes].map(([, element]) => element);
  }

  /** A closed block shows that it holds the selection, or a match. */
  mark(selected, matches) {
    const holders = new Set(selected && ancestorsOf(selected));
    const [found, near] = [new Set(matches), new Set(matches.flatMap(ancestorsOf))];
    for (const [{ item, children }, element] of this.items) {
      element.classList.toggle("selected", item === selected);
      element.classList.toggle("holding", !children && holders.has(item));
      element.classList.toggle("match", found.has(item) || (!children && near.has(item)));
    }
    for (const [ends, path] of this.edges) path.classList.toggle("selected", ends.has(selected));
  }

  /** The boxes of an item, or else that of the closed block that hides it. */
  boxesFor(item) {
    return [item, ...ancestorsOf(item)].map((x) => this.copies.get(x)).find(Boolean) ?? [];
  }
}

function framed({ x, y, width, height, item }, classes, ...children) {
  const transform = `translate(${x - width / 2} ${y - height / 2})`;
  const outline = svg("rect", { width, height, rx: 6 });
  const attributes = { class: classes.filter(Boolean).join(" "), transform };
  const element = svg("g", attributes, outline, ...children);
  if (item.step.seconds && !isNode(item)) {
    element.classList.add("timed");
    element.style.setProperty("--heat", heatOf(item));
  }
  return element;
}

/** From 0 to 1. A kernel is compared with the slowest, and a run of them with those beside it. */
function heatOf(block) {
  const rivals = block.members ? block.step.groups : block.parent.children;
  const time = (item) => item.seconds ?? (item.groups ? secondsIn(item) : 0);
  return time(block) / (rivals.reduce((most, x) => Math.max(most, time(x)), 0) || 1);
}

function drawBox(box) {
  const { item, lines, width } = box;
  const texts = lines.map((line, at) =>
    svg("text", { x: width / 2, y: PADDING + LINE_HEIGHT * (at + 0.8) }, line),
  );
  if (!isNode(item)) {
    const hint = svg("title", {}, `${item.title}\n${item.note}`);
    return framed(box, ["block", item.kind], ...texts, hint, ...badge(box, blockSigns(item)));
  }
  const leaf = STORED.includes(item.op) && item.op;
  const looks = [item.roles.length && "result", item.ghost && "ghost", item.dead && "dead"];
  const signs = [...(item.mark ? [[item.mark, item.mark]] : []), ...mergedSign(item)];
  const hint = svg("title", {}, [item.text, fateText(item)].join("\n").trim());
  return framed(box, ["node", leaf, item.mark, ...looks], ...texts, hint, ...badge(box, signs));
}

function drawFrame(box) {
  const { item, width } = box;
  const bar = svg("rect", { width, height: TITLE_HEIGHT - 2, rx: 6 });
  const text = svg("text", { x: PADDING, y: LINE_HEIGHT - 1 }, frameTitle(item));
  const title = svg("g", { class: "title" }, bar, text, svg("title", {}, `Close ${item.title}`));
  return framed(box, ["frame", item.kind], title, ...badge(box, timeSign(item)));
}

const mergedSign = ({ merged }) => (merged.length ? [["merged", `${merged.length + 1} in 1`]] : []);

function timeSign(block) {
  const [own, all] = [secondsIn(block), block.step.seconds];
  return own ? [["time", `${timeText(own)} ${percent(own / all)}`]] : [];
}

/** How many of the nodes in a block have each mark. */
function blockSigns(block) {
  const marked = Map.groupBy(block.inside, (node) => node.mark);
  const marks = Object.keys(MARKS).filter((mark) => marked.has(mark));
  return [
    ...marks.map((mark) => [mark, MARKS[mark] + marked.get(mark).length]),
    ...timeSign(block),
  ];
}

/** Writes `[class, text]` pairs above the right corner of a box, where they move nothing. */
function badge({ width }, signs) {
  const spans = signs.map(([name, text]) => svg("tspan", { class: name, dx: 5 }, text));
  return signs.length ? [svg("text", { class: "badge", x: width - 2, y: -3 }, ...spans)] : [];
}

/** Rounds each corner, by curving from the middle of one segment to the middle of the next. */
function drawEdge({ points, head, ends }) {
  const at = ({ x, y }) => `${x.toFixed(1)} ${y.toFixed(1)}`;
  const between = (a, b) => at({ x: (a.x + b.x) / 2, y: (a.y + b.y) / 2 });
  const curves = points.slice(1, -1).map((p, i) => `Q${at(p)} ${between(p, points[i + 2])}`);
  const start = `M${at(points[0])} L${between(points[0], points[1])}`;
  const d = `${start} ${curves.join(" ")} L${at(points.at(-1))}`;
  const classes = ["edge", head && "head", [...ends].some((end) => end.ghost) && "ghost"];
  return svg("path", { class: classes.filter(Boolean).join(" "), d });
}
