// Pans and zooms the drawing: by dragging, by the wheel, and on request.
"use strict";

const MIN_SCALE = 0.02;
const MAX_SCALE = 4;

/** Labels cannot be read below this, so a larger drawing opens at its top, and not whole. */
const READABLE_SCALE = 0.7;

/** In pixels. A pointer that moves less is clicking, not dragging. */
const DRAG_THRESHOLD = 4;

/** In pixels: the strip at the top that the buttons cover. */
const BAR_HEIGHT = 40;

class Camera {
  constructor(canvas, scene) {
    Object.assign(this, { canvas, scene, x: 0, y: 0, scale: 1 });
    canvas.addEventListener("wheel", (event) => this.onWheel(event), { passive: false });
    canvas.addEventListener("pointerdown", (event) => (this.grip = event));
    canvas.addEventListener("pointermove", (event) => this.onMove(event));
  }

  onWheel(event) {
    event.preventDefault();
    const { left, top } = this.canvas.getBoundingClientRect();
    const pixels = event.deltaY * (event.deltaMode === WheelEvent.DOM_DELTA_PIXEL ? 1 : 30);
    // A pinch on a touchpad comes as small steps of the wheel, with Ctrl.
    const factor = Math.exp(-pixels / (event.ctrlKey ? 100 : 500));
    this.zoom(factor, event.clientX - left, event.clientY - top);
  }

  onMove(event) {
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

  pan(dx, dy) {
    this.moveTo(this.x + dx, this.y + dy, this.scale);
  }

  /** The point of the canvas at `x`, `y` stays where it is. */
  zoom(factor, x = this.canvas.clientWidth / 2, y = this.canvas.clientHeight / 2) {
    const scale = Math.min(Math.max(this.scale * factor, MIN_SCALE), MAX_SCALE);
    const ratio = scale / this.scale;
    this.moveTo(x - (x - this.x) * ratio, y - (y - this.y) * ratio, scale);
  }

  fit(layout) {
    const scale = this.scaleToFit(layout);
    this.centre({ x: layout.width / 2, y: layout.height / 2 }, scale);
    this.pan(0, BAR_HEIGHT / 2);
  }

  open(layout) {
    if (this.scaleToFit(layout) >= READABLE_SCALE) return this.fit(layout);
    const top = layout.boxes.reduce((a, b) => (b.y < a.y ? b : a));
    const narrow = layout.width * READABLE_SCALE <= this.canvas.clientWidth;
    const middle = (narrow ? layout.width / 2 : top.x) * READABLE_SCALE;
    this.moveTo(this.canvas.clientWidth / 2 - middle, BAR_HEIGHT, READABLE_SCALE);
  }

  /** Moves to the first of these boxes, unless one can be read where it is. */
  reveal(boxes) {
    const within = (offset, middle, size, end) =>
      offset + (middle - size / 2) * this.scale >= 0 &&
      offset + (middle + size / 2) * this.scale <= end;
    const visible = (box) =>
      within(this.x, box.x, box.width, this.canvas.clientWidth) &&
      within(this.y, box.y, box.height, this.canvas.clientHeight);
    const seen = boxes.find(visible);
    if (!seen || this.scale < READABLE_SCALE) {
      this.centre(seen ?? boxes[0], Math.max(this.scale, READABLE_SCALE));
    }
  }

  scaleToFit({ width, height }) {
    const { clientWidth, clientHeight } = this.canvas;
    return Math.min(1, clientWidth / width, (clientHeight - BAR_HEIGHT) / height);
  }

  centre({ x, y }, scale) {
    const { clientWidth, clientHeight } = this.canvas;
    this.moveTo(clientWidth / 2 - x * scale, clientHeight / 2 - y * scale, scale);
  }

  moveTo(x, y, scale) {
    Object.assign(this, { x, y, scale });
    this.scene.setAttribute("transform", `translate(${x} ${y}) scale(${scale})`);
  }
}
