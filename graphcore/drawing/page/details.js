// What the panel on the right says of the selected node or block.
"use strict";

function nodeList(title, nodes, select) {
  const nodeRow = (node) => row(fullName(node), shortType(node), () => select(node));
  return nodes.length ? section(title, rows(nodes, nodeRow)) : [];
}

/** Each place that these nodes come from: a line of Python, or a node of a model. */
function sourceLines(nodes) {
  const describe = (node) => {
    const { model_node: own, quote, place } = node;
    return own
      ? `${modelNameOf(node)} (${own.layer_type || own.op})${quote ? `, ${place}` : ""}`
      : place;
  };
  const lines = new Map(nodes.filter((x) => x.place).map((x) => [describe(x), x.quote]));
  const shown = ([place, quote]) =>
    html("div", {}, paragraph(place), ...(quote ? [quotation(quote)] : []));
  return lines.size ? [folded("Source", lines.size <= MAX_OPEN_ROWS, rows([...lines], shown))] : [];
}

function listings({ loops, code }) {
  const listing = ([title, text]) =>
    folded(title, true, html("pre", { class: "listing", "aria-label": title }, text));
  return Object.entries({ Loops: loops, "Generated code": code })
    .filter(([, x]) => x)
    .map(listing);
}

function modelFacts({ model_node: own }) {
  if (!own) return {};
  const layer = own.layer && `${own.layer} (${own.layer_type})`;
  return { "in the model": `${own.name} (${own.op})`, layer, gives: own.outputs.join(", ") };
}

/** What each pass did to a node. `trail` has what stands for it in each step. */
function historyOf(trail, showStep) {
  const events = trail.flatMap((node, at) => {
    const gone = trail[at - 1]?.next;
    // Of two nodes that are merged, the one that was followed here may be the one that went.
    const subject = gone?.into === node ? gone : node;
    const text = subject.origin || subject.mark ? fateText(subject) : "";
    const now = subject.mark === "rewritten" ? `${node.label}: ` : "";
    const content = [html("b", {}, node.step.name), " ", now + text];
    return text ? [button({ class: "event" }, () => showStep(at), ...content)] : [];
  });
  return section("Through the passes", ...events);
}

function nodeDetails(node, trail, { select, showStep }) {
  const kernelRow = (kernel) => row(kernel.title, "", () => select(kernel));
  const isStray = node.group?.ops && !node.kernels.length;
  return [
    html("h1", {}, node.label),
    ...(node.mark ? [html("p", { class: node.mark }, `${node.step.name}: ${fateText(node)}`)] : []),
    quotation(node.text.slice(0, -` : ${node.type}`.length)),
    facts({
      type: node.type,
      kind: node.kind,
      result: node.roles.join(", "),
      "gradient of": node.gradient_of,
      ...modelFacts(node),
      place: node.place,
      unused: node.dead && "no result depends on it",
      kernel: isStray && "none: it is a view, or work on frozen weights that runs only once",
    }),
    ...(node.quote ? [quotation(node.quote)] : []),
    ...historyOf(trail, showStep),
    ...nodeList(node.ghost ? "Merged into" : "Absorbed into", node.into ? [node.into] : [], select),
    ...nodeList("Takes the place of", [...node.merged, ...node.absorbed], select),
    ...nodeList("Operands", node.operands, select),
    ...nodeList("Used by", node.users, select),
    ...(node.kernels.length ? section("Computed in", rows(node.kernels, kernelRow)) : []),
    ...listings(node.kernels.find((x) => x === node.group) ?? node.kernels[0] ?? {}),
  ];
}

function blockDetails(block, { select }) {
  const nodes = block.nodes ?? block.inside.filter((node) => !node.ghost);
  const served = block.serves ?? [];
  const seconds = block.seconds ?? (block.groups && secondsIn(block));
  const blockRow = (inner) => row(inner.title, inner.note, () => select(inner));
  const inner = (block.children ?? []).filter((child) => !isNode(child));
  const nodeRow = (node) =>
    row(fullName(node), modelNameOf(node) ?? shortType(node), () => select(node));
  return [
    html("h1", {}, block.title),
    facts({
      holds: nodes.length && sizeNote({ inside: nodes }),
      packs: served.length && `an operand of the ${kindsAmong(served) || "nodes below"}`,
      starts: block.starts && `${block.starts.label} of ${fullName(block.starts.scope.holder)}`,
      time: seconds && `${timeText(seconds)}, ${percent(seconds / block.step.seconds)} of a call`,
      "GFLOP/s": block.gflops && block.gflops.toFixed(1),
      "GB/s": block.gbps && block.gbps.toFixed(1),
    }),
    ...(inner.length ? section("Blocks", rows(inner, blockRow)) : []),
    ...nodeList("Packs for", served, select),
    ...sourceLines([...nodes, ...served]),
    ...(nodes.length
      ? [folded(`Nodes (${nodes.length})`, !block.loops, rows(nodes, nodeRow))]
      : []),
    ...listings(block),
  ];
}

/** For a step in which nothing stands for the node that is being followed. */
function absenceDetails(node, trail, step, { showStep }) {
  const last = trail.at(-1);
  const first = trail.find(Boolean);
  const text =
    step.at > last.step.at ? `${last.step.name} removed it.` : `${first.step.name} adds it.`;
  return [
    html("h1", {}, node.label),
    paragraph(`It is not in this step: ${text}`),
    ...historyOf(trail, showStep),
  ];
}
