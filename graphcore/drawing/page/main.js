// The page's state (the step, the selection and the search), and what follows from it.
"use strict";

class Viewer {
  constructor(page) {
    this.compilation = new Compilation(page);
    this.address = new Address(
      () => placeOfViewer(this),
      (place) => this.restore(place),
    );
    this.panels = new Panels(() => this.address.amend());
    this.camera = new Camera(byId("canvas"), byId("scene"), () => this.address.amend());
    this.actions = { select: (item) => this.select(item), showStep: (at) => this.showStep(at) };
    this.view = new View(this.compilation, this.camera, {
      select: (item) => this.visit(() => (this.picked = item)),
      toggle: (block) => this.toggle(block),
    });

    document.title = byId("title").textContent = page.title;
    const { steps } = this.compilation;
    const stepRow = (step, at) =>
      row(step.name, stepNote(step, steps[at - 1]), () => this.showStep(at));
    byId("steps").append(...steps.map(stepRow));
    bindControls(this);
    this.restore(this.address.place);
  }

  /** What stands in this step for the item that the user `picked`, perhaps in another. */
  get selected() {
    return this.picked && this.compilation.follow(this.picked, this.view.step);
  }

  restore(place) {
    const { step, picked, chosen, aim, query, panels, scroll } = parsedPlace(
      place,
      this.compilation,
    );
    this.panels.set(panels);
    this.camera.onResize();
    [this.picked, this.view.chosen, byId("search").value] = [picked, chosen, query];
    this.view.draw(step);
    if (aim) this.camera.centre(...aim);
    else this.view.start();
    this.listStep();
    this.showSelection();
    byId("details").scrollTo(...scroll);
    if (this.panels.isWide) byId("details").focus();
  }

  /** Makes a change that Back undoes, and shows what is then selected. */
  visit(change) {
    this.address.visit(change);
    this.showSelection();
  }

  showStep(at) {
    const step = this.compilation.step(at);
    if (step && step !== this.view.step) this.visit(() => this.turnTo(step));
  }

  turnTo(step) {
    this.view.turnTo(step, this.selected);
    this.listStep();
  }

  /** Selects a node or a block, and brings it into view, in its own step. */
  select(item) {
    this.visit(() => {
      if (item.step !== this.view.step) this.turnTo(item.step);
      this.picked = item;
      this.view.reveal(item);
    });
  }

  /** Deselects, or if nothing is selected, ends the search. */
  clear() {
    if (this.picked) return this.visit(() => (this.picked = undefined));
    byId("search").value = "";
    this.search();
  }

  toggle(block) {
    if (!block || !canOpen(block)) return;
    this.visit(() => {
      this.picked = block;
      this.view.toggle(block);
    });
  }

  expand() {
    this.visit(() => this.view.expand(this.selected?.children && this.selected));
  }

  fit() {
    this.visit(() => this.view.fit());
  }

  /** The selection stays in view, in the strip of the drawing that is left. */
  widen() {
    const { camera, selected, view } = this;
    const box = selected && view.drawing.boxesFor(selected).find((x) => camera.sees(x));
    this.panels.widen();
    camera.onResize();
    if (box && this.panels.isWide) camera.centre({ x: box.x, y: camera.middle.y }, camera.scale);
  }

  nextMatch(direction) {
    // A new query starts from its best match, even if it also finds what is selected.
    const at = this.lastQuery === byId("search").value ? this.found.indexOf(this.selected) : -1;
    this.lastQuery = byId("search").value;
    const next = at < 0 ? Math.min(direction, 0) : (at + direction) % this.found.length;
    if (this.found.length) this.select(this.found.at(next));
  }

  search() {
    const query = byId("search").value;
    const here = search(this.view.step, query);
    // A name that the passes have left no trace of is still in the source.
    const results = here.length || !query ? here : search(this.compilation.step(0), query);
    this.found = results.map(({ item }) => item);
    byId("results").replaceChildren(
      ...(query.trim() ? searchResults(results, this.view.step, this.actions.select) : []),
    );
    this.mark();
    this.address.amend();
  }

  listStep() {
    const { step } = this.view;
    const { steps } = this.compilation;
    [...byId("steps").children].forEach((each, at) =>
      each.setAttribute("aria-current", at === step.at),
    );
    byId("earlier").disabled = step.at === 0;
    byId("later").disabled = step === steps.at(-1);
    byId("kernels").replaceChildren(...kernelList(step, this.actions.select));
    showHeading(step, steps[step.at - 1]);
    this.search();
  }

  mark() {
    const { selected } = this;
    this.view.drawing.mark(selected, this.found);
    byId("results")
      .querySelectorAll(".hit")
      .forEach((each, at) => {
        each.setAttribute("aria-current", this.found[at] === selected);
        if (this.found[at] === selected) each.scrollIntoView({ block: "nearest" });
      });
  }

  showSelection() {
    this.mark();
    const subject = [this.picked, this.view.step];
    if (this.subject?.every((x, at) => x === subject[at])) return;
    this.subject = subject;
    const panel = byId("details");
    // The focus may be on a row that is about to go, and a wide panel is to keep the keys.
    if (this.panels.isWide && panel.contains(document.activeElement)) panel.focus();
    panel.replaceChildren(...this.details());
    panel.scrollTo(0, 0);
  }

  details() {
    const { picked, selected, compilation, actions, view } = this;
    if (selected && !isNode(selected)) return blockDetails(selected, actions);
    const node = picked && (isNode(picked) ? picked : picked.main);
    if (!node) return stepDetails(view.step, compilation, actions.select);
    const trail = compilation.trail(node);
    return selected
      ? nodeDetails(selected, trail, actions)
      : absenceDetails(node, trail, view.step, actions);
  }
}

/** The data is JSON, gzipped, in base64. */
async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(stream).json();
}

window.addEventListener("error", (event) => byId("details").prepend(quotation(event.message)));
unpack(byId("data").textContent)
  .then((page) => new Viewer(page))
  .catch(reportError);
