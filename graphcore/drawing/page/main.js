// The page's state (the step, the part of it in view, and the selection), and its controls.
"use strict";

const ZOOM_STEP = 1.3;
const PAN_STEP = 80;

class Viewer {
  constructor(data) {
    this.data = data;
    this.steps = [];
    this.camera = new Camera(byId("canvas"), byId("scene"));
    this.select = this.select.bind(this);
    document.title = byId("title").textContent = data.title;
    const stepRow = (step, at) => row(step.name, sizeOf(step), () => this.showStep(at));
    byId("steps").append(...data.steps.map(stepRow));
    this.listen();
    this.showStep(data.steps.length - 1);
  }

  listen() {
    const { camera } = this;
    const clicks = {
      earlier: () => this.showPart(this.part - 1),
      later: () => this.showPart(this.part + 1),
      in: () => camera.zoom(ZOOM_STEP),
      out: () => camera.zoom(1 / ZOOM_STEP),
      fit: () => camera.fit(this.drawing.layout),
    };
    for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
    byId("part").addEventListener("change", (event) => this.showPart(event.target.selectedIndex));
    byId("search").addEventListener("input", () => this.search());
    byId("search").addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !this.found.length) return;
      this.select(this.found[(this.found.indexOf(this.selected) + 1) % this.found.length]);
    });

    const keys = {
      "[": () => this.showStep(this.at - 1),
      "]": () => this.showStep(this.at + 1),
      "/": () => byId("search").select(),
      "+": clicks.in,
      "=": clicks.in,
      "-": clicks.out,
      0: clicks.fit,
      Escape: () => this.select(undefined),
      ArrowLeft: () => camera.pan(PAN_STEP, 0),
      ArrowRight: () => camera.pan(-PAN_STEP, 0),
      ArrowUp: () => camera.pan(0, PAN_STEP),
      ArrowDown: () => camera.pan(0, -PAN_STEP),
    };
    document.addEventListener("keydown", (event) => {
      // Some keyboards type brackets with AltGr, which may come as Ctrl and Alt.
      const shortcut = event.metaKey || (event.ctrlKey && !event.altKey);
      if (shortcut || event.target.matches("input, select") || !(event.key in keys)) return;
      event.preventDefault();
      keys[event.key]();
    });
  }

  /** A selected node is followed from step to step. */
  showStep(at) {
    const { steps, texts, lines } = this.data;
    if (!steps[at]) return;
    this.at = at;
    this.step = this.steps[at] ??= new Step(steps[at], texts, lines);
    [...byId("steps").children].forEach((each, i) => each.setAttribute("aria-current", i === at));

    const kernels = steps[at].kernels.length ? this.step.groups : [];
    const list = rows(kernels, (kernel) => row(kernel.title, "", () => this.select(kernel)));
    byId("kernels").replaceChildren(...(kernels.length ? section("Kernels", list) : []));
    const { parts } = this.step;
    const option = (_, i) => html("option", {}, `part ${i + 1} of ${parts.length}`);
    byId("part").replaceChildren(...parts.map(option));
    byId("pager").hidden = parts.length < 2;

    const followed = this.selected?.op && this.step.counterpart(this.selected);
    this.found = [];
    this.showPart(followed?.part ?? Math.min(this.part ?? 0, parts.length - 1));
    this.search();
    this.select(followed);
  }

  showPart(at) {
    const { parts } = this.step;
    this.part = byId("part").selectedIndex = at;
    byId("earlier").disabled = at === 0;
    byId("later").disabled = at === parts.length - 1;
    this.drawing = parts[at].drawing ??= new Drawing(layOut(boxesOf(parts[at])), this.select);
    byId("scene").replaceChildren(...this.drawing.elements);
    this.camera.open(this.drawing.layout);
    this.mark();
  }

  /** Selects a node, a group or nothing, and brings it into view. */
  select(item) {
    this.selected = item;
    const nodes = item?.op ? [item] : [...(item?.members ?? []), ...(item?.nodes ?? [])];
    const node = nodes.find((x) => x.group === item && x.part === this.part) ?? nodes[0];
    if (node && node.part !== this.part) this.showPart(node.part);
    if (node) this.camera.reveal(this.drawing.copiesOf(node));
    this.mark();

    const { steps } = this.data;
    const describe = item?.op ? nodeDetails : groupDetails;
    const [before, now] = [steps[this.at - 1], steps[this.at]];
    const details = item ? describe(item, this.select) : stepDetails(now, before);
    byId("details").replaceChildren(...details);
    byId("details").scrollTop = 0;
  }

  search() {
    const query = byId("search").value;
    this.found = findNodes(this.step, query);
    byId("results").replaceChildren(...(query ? searchResults(this.found, this.select) : []));
    this.mark();
  }

  mark() {
    this.drawing.mark(this.selected, new Set(this.found));
  }
}

/** The data is JSON, gzipped, in base64. */
async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

window.addEventListener("error", (event) => byId("details").prepend(quotation(event.message)));
unpack(byId("data").textContent).then((data) => new Viewer(data)).catch(reportError);
