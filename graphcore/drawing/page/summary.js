// What the page says of a step: what its pass is for, and what it changed.
"use strict";

/** A longer list starts closed. */
const MAX_OPEN_ROWS = 8;

const HELP = {
  "[ ]": "the previous and the next step",
  "/": "search; Enter goes to the next match, and Esc leaves the box",
  Enter: "open or close the selected block, as a click does",
  e: "open all of the selected block, or of the model",
  "0 f": "fit the model, closing blocks until it can be read",
  "arrows + -": "pan and zoom, as dragging and scrolling do",
  "s d": "hide or show the steps, and these details",
  w: "widen the details; the arrows then scroll them",
  "PgUp PgDn": "scroll the details, as Home and End do",
  Esc: "deselect",
};

/** Each figure, as in `103 → 15` if the step changed it. */
function figuresOf(step, before) {
  const entries = Object.entries(step.figures).map(([name, now]) => {
    const old = before?.figures[name] ?? now;
    return [name, old === now ? now : `${old} \u2192 ${now}`];
  });
  return Object.fromEntries(entries);
}

/** The few words beside a step's name in the list. */
function stepNote(step, before) {
  const { nodes } = step.figures;
  if (!before) return nodes ? `${nodes} nodes` : "";
  if (step.changes === "none") return "no change";
  if (step.name === "kernels" || step.regrouped) {
    return `${figuresOf(step, before).kernels} kernels`;
  }
  const gain = nodes - before.figures.nodes;
  if (gain) return (gain > 0 ? "+" : "-") + counted(Math.abs(gain), "node");
  return step.changes.includes(",") ? "rewritten" : step.changes;
}

/** Fills the strip at the top, which stays whatever is selected. */
function showHeading(step, before) {
  const figures = figuresOf(step, before);
  const counts = ["nodes", "kernels"].filter((x) => figures[x]).map((x) => `${figures[x]} ${x}`);
  const changes = step.changes === "none" ? "changed nothing" : step.changes;
  const time = step.seconds && timeText(step.seconds);
  const texts = {
    name: step.name,
    purpose: step.purpose,
    changes: dotted(...counts, time, changes),
  };
  for (const [id, text] of Object.entries(texts)) byId(id).textContent = byId(id).title = text;
  const sign = ([mark, nodes]) =>
    html("span", { class: mark }, `${MARKS[mark]}${nodes.length} ${mark}`);
  const gain = before ? numbersGained(step, before) : 0;
  const numbers = MARKS[gain > 0 ? "added" : "removed"] + counted(Math.abs(gain), "inline number");
  byId("legend").replaceChildren(
    ...markedNodes(step).map(sign),
    ...(gain ? [html("span", {}, numbers)] : []),
  );
}

/** The part of the change in `nodes` that no mark shows, as an inline number has no box. */
function numbersGained(step, before) {
  const added = step.nodes.filter((node) => node.mark === "added");
  return step.all.length - before.all.length - added.length + step.ghosts.length;
}

function markedNodes(step) {
  const marked = Map.groupBy([...step.nodes, ...step.ghosts], (node) => node.mark);
  return Object.keys(MARKS)
    .filter((mark) => marked.has(mark))
    .map((mark) => [mark, marked.get(mark)]);
}

/** What the panel shows while nothing is selected. */
function stepDetails(step, { steps, page }, select) {
  const before = steps[step.at - 1];
  const list = (title, items, makeRow) =>
    folded(`${title} (${items.length})`, items.length <= MAX_OPEN_ROWS, rows(items, makeRow));
  const changed = ([mark, nodes]) =>
    list(mark[0].toUpperCase() + mark.slice(1), nodes, (x) =>
      row(fullName(x), fateText(x), () => select(x)),
    );
  const formed = step.regrouped ? step.groups : [];
  const formedRow = (group) => row(group.title, opsOf(group), () => select(group));
  return [
    html("h1", {}, step.name),
    paragraph(step.purpose),
    facts({
      changes: step.changes,
      ...figuresOf(step, before),
      time: step.seconds && timeText(step.seconds),
    }),
    ...(page.note
      ? [remark(`${step.seconds ? "Memory and times are" : "Memory is"} for ${page.note}.`)]
      : []),
    ...markedNodes(step).map(changed),
    ...(formed.length ? [folded(`Groups (${formed.length})`, true, rows(formed, formedRow))] : []),
    ...assumptions(step, before, steps.at(-1)),
    folded("Keys", true, facts(HELP)),
  ];
}

/** The constraints that last to the end are listed. Those that a pass drops are folded away. */
function assumptions(step, before, last) {
  const [now, lasting] = [step, last].map(({ constraints }) => new Set(constraints));
  const lists = [
    ["Assumes", step.constraints.filter((text) => lasting.has(text)), MAX_OPEN_ROWS],
    ["Implied, and dropped later", step.constraints.filter((text) => !lasting.has(text)), 0],
    [
      "No longer assumes",
      (before?.constraints ?? []).filter((text) => !now.has(text)),
      MAX_OPEN_ROWS,
    ],
  ];
  return lists
    .filter(([, texts]) => texts.length)
    .map(([title, texts, most]) =>
      folded(`${title} (${texts.length})`, texts.length <= most, rows(texts, quotation)),
    );
}

/** The list of a step's kernels. If they were timed, the slowest comes first. */
function kernelList(step, select) {
  const kernels = step.groups.filter((group) => group.ops);
  const note = ({ seconds }) => (step.seconds ? percent(seconds / step.seconds) : "");
  const sorted = step.seconds ? kernels.toSorted((a, b) => b.seconds - a.seconds) : kernels;
  const list = rows(sorted, (kernel) => row(kernel.title, note(kernel), () => select(kernel)));
  return kernels.length ? section(step.seconds ? "Kernels, slowest first" : "Kernels", list) : [];
}
