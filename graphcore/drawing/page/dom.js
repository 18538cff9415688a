// Makes elements. Strings only ever become text nodes, so no name in a model can become markup.
"use strict";

const byId = (id) => document.getElementById(id);

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function html(tag, attributes, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes, ...children) {
  return filled(document.createElementNS(byId("canvas").namespaceURI, tag), attributes, children);
}

/** A line of a list, with a note at its right. */
function row(text, note, onClick) {
  const parts = [html("span", {}, text), html("span", { class: "faint" }, note)];
  const button = html("button", { class: "row", title: text }, ...parts);
  button.addEventListener("click", onClick);
  return button;
}

/** More rows than this take long to make, and nobody reads them: a button adds the next ones. */
const MAX_ROWS = 200;

function rows(items, makeRow) {
  const list = html("div", {}, ...items.slice(0, MAX_ROWS).map(makeRow));
  if (items.length > MAX_ROWS) {
    const rest = items.slice(MAX_ROWS);
    const more = row(`${rest.length} more`, "", () => more.replaceWith(rows(rest, makeRow)));
    list.append(more);
  }
  return list;
}

const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
