// What the panel on the right says of a node, of a kernel, or of the step as a whole.
"use strict";

const HINTS = [
  "Click a node or a kernel for its details. Drag to pan, and scroll to zoom.",
  "Keys: [ and ] change the step, / searches, arrows pan, + and - zoom, 0 fits, Esc deselects.",
];

function section(title, ...children) {
  return children.length ? [html("h2", {}, title), ...children] : [];
}

const quotation = (text) => html("pre", { class: "wrapped" }, text);

function nodeRow(node, select) {
  const text = node.name === `%${node.label}` ? node.name : `${node.name} ${node.label}`;
  return row(text, node.type, () => select(node));
}

function nodeList(title, nodes, select) {
  return nodes.length ? section(title, rows(nodes, (node) => nodeRow(node, select))) : [];
}

function sourceLines(nodes) {
  const lines = new Map(nodes.filter((x) => x.place).map((x) => [x.place, x.quote]));
  const shown = ([place, quote]) => [html("p", {}, place), ...(quote ? [quotation(quote)] : [])];
  return section("Source", ...[...lines].slice(0, MAX_ROWS).flatMap(shown));
}

function listings({ loops, code }) {
  const listing = (title, text) =>
    html("details", { open: "" }, html("summary", {}, title), html("pre", {}, text));
  const texts = Object.entries({ Loops: loops, "Generated code": code });
  return texts.filter(([, text]) => text).map(([title, text]) => listing(title, text));
}

function nodeDetails(node, select) {
  const kernelRow = (kernel) => row(kernel.title, "", () => select(kernel));
  return [
    html("h1", {}, node.label),
    quotation(node.text),
    ...section("Type", html("p", {}, node.type)),
    ...section("Result", ...node.roles.map((role) => html("p", {}, role))),
    ...sourceLines([node]),
    ...nodeList("Operands", node.operands, select),
    ...nodeList("Used by", node.users, select),
    ...(node.kernels.length ? section("Computed in", rows(node.kernels, kernelRow)) : []),
    ...listings(node.group ?? {}),
  ];
}

function groupDetails(group, select) {
  return [
    html("h1", {}, group.title),
    ...sourceLines(group.nodes),
    ...nodeList("Nodes", group.nodes, select),
    ...listings(group),
  ];
}

/** `data` is the step's, and `before` that of the one before it, if there is one. */
function stepDetails(data, before) {
  const changes = before ? changesBetween(before, data) : [];
  const change = ([op, gain]) => html("p", {}, `${gain > 0 ? "+" : ""}${gain} ${op}`);
  return [
    html("h1", {}, data.name),
    html("p", {}, sizeOf(data)),
    ...section("Changes", ...changes.map(change)),
    ...section("Assumes", ...data.constraints.map((text) => html("p", {}, text))),
    ...section("Help", ...HINTS.map((hint) => html("p", { class: "faint" }, hint))),
  ];
}

function sizeOf({ nodes, kernels }) {
  if (kernels.length) return counted(kernels.length, "kernel");
  return counted(nodes.filter((node) => node.name).length, "node");
}
