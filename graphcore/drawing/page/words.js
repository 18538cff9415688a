// What the page calls a node, a type, a place and a time.
"use strict";

/** In a box, a dim expression that is longer than this is left out. The details have it. */
const MAX_DIM_CHARACTERS = 12;

/** The ops that do the heavy work of a model, by the words that people know them by. */
const KINDS = {
  convolve: "convolution",
  deconvolve: "convolution",
  contract: "matmul",
  block_product: "matmul",
  attention: "attention",
  attention_forward: "attention",
  scan: "loop",
  while: "loop",
  cond: "branch",
};

/** The views that may stand between a product or a reduction and the windows that it reads. */
const VIEWS = new Set(["reshape", "permute", "broadcast", "slice", "cast"]);

/** The ops whose values are in memory before a call starts. */
const STORED = ["input", "variable", "constant"];

const counted = (count, noun) => {
  const ending = count === 1 ? "" : noun.endsWith("ch") ? "es" : "s";
  return `${count.toLocaleString("en")} ${noun}${ending}`;
};

const numberText = (x) => String(typeof x === "number" && x % 1 ? Number(x.toPrecision(4)) : x);

/** `operands` has the numbers that are written inline too. */
function labelOf(node, operands) {
  if (node.op === "input" || node.op === "variable") return node.attrs.name;
  if (node.op === "full") return `full ${numberText(node.attrs.value)}`;
  if (operands.every((x) => x.name)) return node.op;
  return `${node.op} ${operands.map((x) => (x.name ? "_" : numberText(x.attrs.value))).join(", ")}`;
}

/** As in `%3 tanh`. */
const fullName = (node) =>
  node.name === `%${node.label}` ? node.name : `${node.name} ${node.label}`;

const outputText = (name) => (name === "output" ? name : `output ${name}`);

/** The ops that a fused group computes, less the views and the leaves that are inlined in it. */
function opsOf({ nodes, members }) {
  const works = (x) => members.includes(x) || (x.operands.length && !VIEWS.has(x.op));
  return nodes
    .filter(works)
    .map((node) => node.op)
    .join(", ");
}

/** A convolution is a product of sliding windows, or of no windows if its filter is one pixel. */
function kindOf(node) {
  const slides = (x) => x.op === "windows" || (VIEWS.has(x.op) && x.operands.some(slides));
  const isConvolution = () => node.operands.some(slides) || /conv/i.test(node.model_node?.op);
  if (node.op === "contract" && isConvolution()) return "convolution";
  if (["max", "sum", "mean"].includes(node.op) && node.operands.some(slides)) return "pooling";
  return Object.hasOwn(KINDS, node.op) ? KINDS[node.op] : undefined;
}

/** As in `3 convolutions, 1 matmul`. */
function kindsAmong(nodes) {
  const working = nodes.filter((node) => node.kind && !node.dead && !node.ghost);
  const byKind = Map.groupBy(working, (node) => node.kind);
  if (working.length === 1) return working[0].kind;
  return [...byKind].map(([kind, own]) => counted(own.length, kind)).join(", ");
}

function shortType({ type, shape }) {
  if (!shape) return type;
  const sizes = shape.map((size) => (String(size).length > MAX_DIM_CHARACTERS ? "\u2026" : size));
  return `${type.split("[")[0]}[${sizes.join(", ")}]`;
}

const baseName = (file) => file.split(/[\\/]/).pop();

/** The "line" of an ONNX model is the number of a node. */
function placeOf({ source, model_node }) {
  if (!source) return "";
  const [file, { line }] = [baseName(source.file), source];
  if (model_node && !file.endsWith(".py")) return line ? `${file}, node ${line}` : file;
  return `${file}${line ? `:${line}` : ""}, in ${source.function}`;
}

/** The model's own name for what a node comes from. */
const modelNameOf = ({ model_node }) => model_node && (model_node.layer || model_node.name);

/** Whether a node is only a step towards the result of the model's node that it comes from. */
function isInner(node) {
  const name = modelNameOf(node);
  return Boolean(name) && node.users.length > 0 && node.users.every((x) => modelNameOf(x) === name);
}

function timeText(seconds) {
  const [factor, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "\u00b5s"];
  return `${Number((seconds * factor).toPrecision(3))} ${unit}`;
}

const dotted = (...texts) => texts.filter(Boolean).join(" \u00b7 ");

const percent = (share) => `${(100 * share).toFixed(1)}%`;

function shortened(text, most) {
  const characters = [...text];
  return characters.length > most ? `${characters.slice(0, most - 1).join("")}\u2026` : text;
}
