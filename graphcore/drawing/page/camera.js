// Pans and zooms the drawing: by dragging, by the wheel, and on request.
"use strict";

const MIN_SCALE = 0.02;
const MAX_SCALE = 4;

/** Labels are 9 pixels high at this scale, and hard to read below it. */
const READABLE_SCALE = 0.75;

/** In pixels. A pointer that moves less is clicking, not dragging. */
const DRAG_THRESHOLD = 4;

/** In pixels: the room that is left around what is brought into view. */
const MARGIN = 16;

class Camera {
  /** `onMove` is called after each change. */
  constructor(canvas, scene, onMove) {
    Object.assign(this, { canvas, scene, onMove, x: 0, y: 0, scale: 1 });
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => (this.grip = event));
    canvas.addEventListener("pointermove", (event) => this.onDrag(event));
    this.width = canvas.clientWidth;
    new ResizeObserver(() => this.onResize()).observe(canvas);
  }

  onWheel(event) {
    event.preventDefault();
    const unit = event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30;
    const [dx, dy] = [event.deltaX * unit, event.deltaY * unit];
    if (Math.abs(dx) > Math.abs(dy)) return this.pan(-dx, -dy);
    if (event.shiftKey) return this.pan(-dy, 0);
    const { left, top } = this.canvas.getBoundingClientRect();
    // A pinch on a touchpad comes as small steps of the wheel, with Ctrl.
    const factor = Math.exp(-dy / (event.ctrlKey ? 100 : 500));
    this.zoom(factor, event.clientX - left, event.clientY - top);
  }

  onDrag(event) {
    if (!event.buttons) this.grip = null;
    if (event.pointerId !== this.grip?.pointerId) return;
    const [dx, dy] = [event.clientX - this.grip.clientX, event.clientY - this.grip.clientY];
    if (this.canvas.hasPointerCapture(event.pointerId) || Math.hypot(dx, dy) > DRAG_THRESHOLD) {
      // The capture also keeps the end of the drag from clicking what is under the pointer.
      this.canvas.setPointerCapture(event.pointerId);
      this.grip = event;
      this.pan(dx, dy);
    }
  }

  /** As a panel takes more room or less, what was in the middle stays there. */
  onResize() {
    const gain = this.canvas.clientWidth - this.width;
    this.width += gain;
    if (gain) this.pan(gain / 2, 0);
  }

  pan(dx, dy) {
    this.moveTo(this.x + dx, this.y + dy, this.scale);
  }

  /** The point of the canvas at `x`, `y` stays where it is. */
  zoom(factor, x = this.width / 2, y = this.canvas.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, MIN_SCALE), MAX_SCALE);
    const ratio = scale / this.scale;
    this.moveTo(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  }

  fit(layout) {
    this.centre({ x: layout.width / 2, y: layout.height / 2 }, this.scaleToFit(layout));
  }

  /** Shows a layout whole if it can then be read, and else from its `first` box down. */
  open(layout, first) {
    if (!first || this.scaleToFit(layout) >= READABLE_SCALE) return this.fit(layout);
    const scale = Math.max(READABLE_SCALE, Math.min(1, this.width / layout.width));
    const half = Math.min(this.width / scale, layout.width) / 2;
    const middle = Math.max(half, Math.min(first.x, layout.width - half));
    const isNearTop = first.y * scale < this.canvas.clientHeight / 2;
    const top = isNearTop ? 0 : first.y - first.height / 2 - TITLE_HEIGHT;
    this.moveTo(this.width / 2 - middle * scale, -top * scale, scale);
  }

  /** Moves to the first of these boxes, unless one can be read where it is. */
  reveal(boxes) {
    const seen = boxes.find((box) => this.sees(box));
    const box = seen ?? boxes[0];
    if (!seen || this.scale < READABLE_SCALE)
      this.centre(box, Math.max(this.scale, READABLE_SCALE));
    this.nudge(box);
  }

  /** Pans the least that shows all of a box, or else its top. */
  nudge(box) {
    const { left, right, top, bottom } = this.areaOf(box);
    const shift = (start, end, room) => Math.max(MARGIN - start, Math.min(0, room - MARGIN - end));
    const isWide = right - left > this.width - 2 * MARGIN;
    this.pan(
      isWide ? 0 : shift(left, right, this.width),
      shift(top, bottom, this.canvas.clientHeight),
    );
  }

  /** Whether any of a box is on the canvas. */
  sees(box) {
    const { left, right, top, bottom } = this.areaOf(box);
    return right > 0 && left < this.width && bottom > 0 && top < this.canvas.clientHeight;
  }

  /** Where on the canvas a box is. */
  areaOf({ x, y, width, height }) {
    const [left, top] = [
      this.x + (x - width / 2) * this.scale,
      this.y + (y - height / 2) * this.scale,
    ];
    return { left, top, right: left + width * this.scale, bottom: top + height * this.scale };
  }

  scaleToFit({ width, height }) {
    return Math.max(MIN_SCALE, Math.min(1, this.width / width, this.canvas.clientHeight / height));
  }

  /** The point of the drawing that is in the middle of the canvas. */
  get middle() {
    const { x, y, scale, width, canvas } = this;
    return { x: (width / 2 - x) / scale, y: (canvas.clientHeight / 2 - y) / scale };
  }

  centre({ x, y }, scale) {
    this.moveTo(this.width / 2 - x * scale, this.canvas.clientHeight / 2 - y * scale, scale);
  }

  moveTo(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
    this.onMove();
  }
}
