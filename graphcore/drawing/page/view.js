// What is on the canvas: which blocks are open, and what stays still as that or the step changes.
"use strict";

class View {
  /** `actions` are those of a `Drawing`. */
  constructor(compilation, camera, actions) {
    Object.assign(this, { compilation, camera, actions });
    /** Whether a block is open, by its key, for those that are not as they started. */
    this.chosen = new Map();
  }

  isOpen(block) {
    return this.chosen.get(block.key) ?? block.startsOpen;
  }

  setOpen(blocks, isOpen) {
    for (const block of blocks.filter((x) => x.key && x.children)) {
      if (isOpen === block.startsOpen) this.chosen.delete(block.key);
      else this.chosen.set(block.key, isOpen);
    }
  }

  draw(step = this.step) {
    this.step = step;
    this.drawing = new Drawing(layOut(boxesOf(step.root, (x) => this.isOpen(x))), this.actions);
    byId("scene").replaceChildren();
    this.drawing.elements.forEach((element) => byId("scene").append(element));
  }

  /** Shows the input, or whatever comes first if there is none. */
  start() {
    const { layout, copies } = this.drawing;
    const top = layout.boxes.reduce(
      (a, b) => (b.y - b.height / 2 < a.y - a.height / 2 ? b : a),
      layout.boxes[0],
    );
    this.camera.open(layout, copies.get(this.step.inputs[0])?.[0] ?? top);
  }

  /** Draws another step, with the same nodes in view, and `selected` or the middle one unmoved. */
  turnTo(step, selected) {
    const { camera, drawing, step: old } = this;
    const follow = (item) => this.compilation.follow(item, step);
    // A lone node among closed blocks is part of an overview, and no reason to open its kernel.
    const isStudied = (item) => isNode(item) && !item.reader && item.parent.children.every(isNode);
    const drawn = [...drawing.copies.keys()].filter(isStudied);
    const around = drawn.map(follow).filter(Boolean).flatMap(ancestorsOf);
    this.setOpen(
      around.filter((block) => !old.blocks.has(block.key)),
      true,
    );
    const kept = selected && drawing.copies.has(selected) && follow(selected);
    if (kept) this.setOpen(ancestorsOf(kept), true);

    const { middle } = camera;
    const distance = (box) =>
      box.item === selected && camera.sees(box)
        ? -1
        : Math.hypot(box.x - middle.x, box.y - middle.y);
    const anchors = drawing.layout.boxes
      .filter(({ item, children }) => item === selected || !(children || item.reader))
      .sort((a, b) => distance(a) - distance(b));
    this.draw(step);
    for (const box of anchors) {
      const now = follow(box.item) ?? box.item.inside?.map(follow).find(Boolean);
      if (now && this.hold(box, now)) return;
    }
    this.start();
  }

  /** Pans so that `item` is where the box `old` was before the last drawing. */
  hold(old, item) {
    const distance = (box) => Math.hypot(box.x - old.x, box.y - old.y);
    const [box] = this.drawing.boxesFor(item).toSorted((a, b) => distance(a) - distance(b));
    const top = ({ y, height }) => y - height / 2;
    const { scale } = this.camera;
    if (box) this.camera.pan((old.x - box.x) * scale, (top(old) - top(box)) * scale);
    return box;
  }

  /** Opens or closes `blocks`, and keeps the top of `item` where it is. */
  change(blocks, isOpen, item) {
    const [old] = this.drawing.boxesFor(item);
    if (blocks.every((block) => !block.key || this.isOpen(block) === isOpen)) return;
    this.setOpen(blocks, isOpen);
    this.draw();
    if (old) this.hold(old, old.item);
  }

  toggle(block) {
    this.change([block], !this.isOpen(block), block);
    this.drawing.boxesFor(block).forEach((box) => this.camera.nudge(box));
  }

  /** Opens all that is inside a block, or else inside the whole step. */
  expand(block = this.step.root) {
    const inner = [...this.step.blocks.values()].filter((x) => ancestorsOf(x).includes(block));
    const [first] = this.step.root.children;
    this.change(
      [block, ...ancestorsOf(block), ...inner],
      true,
      block.key ? block : (first ?? block),
    );
    this.reveal(block.key ? block : (first ?? block));
  }

  /** Opens the blocks around an item, and brings it into view. */
  reveal(item) {
    const { camera } = this;
    if (!this.drawing.copies.has(item)) {
      this.change(ancestorsOf(item), true, item);
      this.drawing.boxesFor(item.parent).forEach((frame) => camera.nudge(frame));
    }
    camera.reveal(this.drawing.boxesFor(item));
  }

  /** Shows the whole step. So that it can be read, it closes blocks, the innermost first. */
  fit() {
    const fits = () => this.camera.scaleToFit(this.drawing.layout) >= READABLE_SCALE;
    if (!fits()) {
      // A large layout is slow, so it closes all, and opens level after level again.
      const open = this.drawing.layout.boxes.filter((box) => box.children).map((box) => box.item);
      const levels = Map.groupBy(open, (block) => ancestorsOf(block).length);
      this.setOpen(open, false);
      for (const level of levels.values()) {
        this.setOpen(level, true);
        this.draw();
        if (fits()) continue;
        this.setOpen(level, false);
        this.draw();
        break;
      }
    }
    this.camera.fit(this.drawing.layout);
  }
}
