// All the steps, and the way of a node through them.
"use strict";

/** A model of up to so many nodes opens whole, and a larger one as an overview. */
const MAX_SMALL_NODES = 60;

class Compilation {
  constructor(page) {
    this.page = page;
    const count = (graph) => graph.nodes.filter((node) => node.name).length;
    this.isSmall = page.graphs.every((graph) => count(graph) <= MAX_SMALL_NODES);
    this.steps = page.steps.map((_, at) => new Step(page, at));
    outline(this.steps[0]);
    for (const step of this.steps.slice(1)) {
      linkSteps(this.steps[step.at - 1], step, page.steps[step.at].fates);
      inheritHomes(step);
    }
  }

  /** The step of this number, with its blocks. */
  step(at) {
    const step = this.steps[at];
    if (step && !step.root) nest(step, this.isSmall);
    return step;
  }

  /** What stands for a node or a block in another step, if anything does. */
  follow(item, step) {
    if (item.step === step) return item;
    if (isNode(item)) return this.trail(item)[step.at];
    if (!item.members) return step.blocks.get(item.key);
    const main = item.main && this.trail(item.main)[step.at];
    return main?.group ?? main;
  }

  /** What stands for a node in each step, by the step's number. */
  trail(node) {
    const trail = [];
    for (let x = node; x; x = x.origin) trail[x.step.at] = x;
    for (let x = successorOf(node); x; x = successorOf(x)) trail[x.step.at] = x;
    return trail;
  }
}
