// Hides, shows and widens the two side panels.
"use strict";

/** In pixels. The drawing keeps `MIN_CANVAS` beside the widest details. */
const MIN_DETAILS = 220;
const MIN_CANVAS = 160;
const RESIZE_STEP = 60;

/** In a window as narrow as a notebook's column, the steps start hidden. */
const MIN_WINDOW_FOR_STEPS = 1000;

class Panels {
  /** `onChange` is called after each change. */
  constructor(onChange) {
    this.onChange = onChange;
    const splitter = byId("splitter");
    splitter.addEventListener("pointerdown", (event) => {
      event.preventDefault();
      splitter.setPointerCapture(event.pointerId);
    });
    splitter.addEventListener("pointermove", ({ pointerId, clientX }) => {
      if (splitter.hasPointerCapture(pointerId)) this.set({ width: innerWidth - clientX });
    });
    splitter.addEventListener("keydown", ({ key }) => {
      const gain = { ArrowLeft: RESIZE_STEP, ArrowRight: -RESIZE_STEP }[key];
      if (gain) this.set({ width: byId("details").offsetWidth + gain });
    });
    byId("details").addEventListener("scroll", onChange);
    window.addEventListener("resize", () => this.set({}));
  }

  /** `width` is that of the details, or 0 for the usual. */
  static get usual() {
    return { steps: innerWidth >= MIN_WINDOW_FOR_STEPS, details: true, width: 0 };
  }

  set(changes) {
    const { steps, details, width } = (this.state = { ...Panels.usual, ...this.state, ...changes });
    byId("side").hidden = !steps;
    byId("details").hidden = byId("splitter").hidden = !details;
    byId("show-steps").setAttribute("aria-pressed", steps);
    byId("show-details").setAttribute("aria-pressed", details);
    byId("widen").setAttribute("aria-pressed", details && this.isWide);
    const most = innerWidth - byId("side").offsetWidth - MIN_CANVAS;
    byId("details").style.width = width ? `${Math.max(MIN_DETAILS, Math.min(width, most))}px` : "";
    this.onChange();
  }

  get isWide() {
    return this.state.width > innerWidth / 2;
  }

  toggle(name) {
    this.set({ [name]: !this.state[name] });
  }

  /** Gives the details most of the window, and the keys, or takes both back. */
  widen() {
    const widens = !(this.state.details && this.isWide);
    this.set({ details: true, width: widens ? Math.round(innerWidth * 0.65) : 0 });
    if (!widens) return document.activeElement.blur();
    byId("details").focus();
    byId("details").querySelector("[open]:has(> .listing)")?.scrollIntoView();
  }
}
