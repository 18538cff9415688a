// The graph at one step of the compilation: its nodes, linked both ways, its kernels and regions.
"use strict";

class Step {
  /** `page` is all the data, in which a graph has the fields of `graphc dump --format json`. */
  constructor(page, at) {
    const { name, purpose, changes, figures, regrouped, graph: number } = page.steps[at];
    const graph = page.graphs[number];
    const { constraints } = graph;
    Object.assign(this, { at, name, purpose, changes, figures, regrouped, constraints });
    const all = (this.all = graph.nodes.map((node, id) => ({ ...node, ...unlinked(this, id) })));
    // A node with no name is a number, which its user's label shows.
    this.nodes = all.filter((node) => node.name);
    this.ghosts = [];
    for (const node of this.nodes) {
      const operands = node.operands.map((id) => all[id]);
      node.operands = [...new Set(operands.filter((x) => x.name))];
      node.operands.forEach((operand) => operand.users.push(node));
      node.label = labelOf(node, operands);
      node.kind = kindOf(node);
      node.place = placeOf(node);
      node.quote = node.source && page.lines[`${node.source.file}:${node.source.line}`];
      node.identity = `${at}_${node.id}`;
    }
    this.inputs = graph.inputs.map((id) => all[id]);
    this.results = [...graph.outputs, ...graph.updates.map(([, next]) => next)].map(
      (id) => all[id],
    );
    graph.outputs.forEach((id, i) => {
      all[id].outputs.push(page.outputs[i] ?? String(i));
      all[id].roles.push(outputText(all[id].outputs.at(-1)));
    });
    graph.updates.forEach(([old, next]) => all[next].roles.push(`next ${all[old].label}`));
    this.regions = graph.regions.map((region) => this.regionOf(region));
    const hasGroups = graph.fused || graph.kernels.length;
    this.materialized = new Set(graph.groups.flat());
    this.groups = hasGroups ? graph.groups.map((_, id) => this.groupOf(graph, id, page.texts)) : [];
    this.seconds = this.groups.reduce((sum, group) => sum + (group.seconds ?? 0), 0);
  }

  /** The body of a loop, or a side of a branch. It is the `scope` of its nodes. */
  regionOf({ name, holder, nodes, carries }) {
    const region = { name, holder: this.all[holder], step: this };
    nodes.forEach((id) => (this.all[id].scope = region));
    carries.forEach(([old, next]) => this.all[next].roles.push(`next ${this.all[old].label}`));
    (region.holder.bodies ??= []).push(region);
    return region;
  }

  /**
   * A kernel, or a group that `fuse` formed. It computes its `nodes`, of which its `members` are
   * drawn in it. One that packs an operand computes none, and `serves` those that read it.
   * Another `starts` a carry of a loop, and is drawn before that loop.
   */
  groupOf(graph, id, texts) {
    const kernel = graph.kernels[id];
    const starts = kernel?.nodes.map((at) => this.all[at]).find((x) => x.scope && x.op === "input");
    const own = (ids) => ids.map((at) => this.all[at]).filter((x) => x.name && x !== starts);
    const [members, listed] = [own(graph.groups[id]), kernel && own(kernel.nodes)];
    const packs = kernel?.ops.join() === "pack";
    const [nodes, serves] = packs ? [[], listed] : [listed ?? this.withInlined(members), []];
    const group = { ...kernel, id, step: this, title: graph.titles[id], members, nodes, serves };
    members.forEach((node) => (node.group = group));
    nodes.forEach((node) => node.kernels.push(group));
    group.key = `${kernel ? "k" : "g"}${id}`;
    const plain = members.filter((node) => !node.bodies && node.op !== "result");
    group.main = plain.find((node) => node.kind) ?? plain.at(-1) ?? (listed ?? members).at(-1);
    group.main ??= starts?.scope.holder;
    return Object.assign(group, { starts, loops: texts[kernel?.loops], code: texts[kernel?.code] });
  }

  /** The members of a fused group, and the nodes in no group that they compute on the way. */
  withInlined(members) {
    const isInlined = (x) => !this.materialized.has(x.id) && !STORED.includes(x.op);
    const inlined = (node) => node.operands.filter((x) => x.scope === node.scope && isInlined(x));
    return postorder(members, inlined).sort((a, b) => a.id - b.id);
  }
}

/** What a node has before it is tied to any other. */
function unlinked(step, id) {
  return { step, id, users: [], roles: [], outputs: [], kernels: [], merged: [], absorbed: [] };
}

const isNode = (item) => "op" in item;
