// Finds nodes, in all the parts of a step.
"use strict";

/** The nodes whose name, op, type or source has every word of `query`. Exact names come first. */
function findNodes(step, query) {
  const words = query.toLowerCase().split(/\s+/).filter(Boolean);
  if (!words.length) return [];
  const found = step.nodes.filter((node) => {
    const fields = [node.name, node.op, node.label, node.type, node.place, ...node.roles];
    const text = fields.join(" ").toLowerCase();
    return words.every((word) => text.includes(word));
  });
  const exact = (node) => [node.name, node.label].includes(query.trim());
  return found.sort((a, b) => exact(b) - exact(a));
}

function searchResults(found, select) {
  const count = html("p", { class: "faint" }, `${counted(found.length, "node")} found`);
  return [count, rows(found, (node) => nodeRow(node, select))];
}
