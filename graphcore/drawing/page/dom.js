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

function button(attributes, onClick, ...children) {
  const element = html("button", attributes, ...children);
  element.addEventListener("click", onClick);
  return element;
}

/** A line of a list, with a note at its right. */
function row(text, note, onClick) {
  const parts = [html("span", {}, text), html("span", { class: "faint" }, note)];
  return button({ class: "row", title: `${text}\n${note}` }, onClick, ...parts);
}

function section(title, ...children) {
  return children.length ? [html("h2", {}, title), ...children] : [];
}

/** A section that opens and closes. */
function folded(title, isOpen, ...children) {
  return html("details", isOpen ? { open: "" } : {}, html("summary", {}, title), ...children);
}

const paragraph = (text) => html("p", {}, text);
const remark = (text) => html("p", { class: "faint" }, text);
const quotation = (text) => html("pre", { class: "wrapped" }, text);

/** Names beside their values. A pair with no value is left out. */
function facts(pairs) {
  const shown = Object.entries(pairs).filter(([, value]) => value);
  const cells = shown.flatMap(([name, value]) => [html("dt", {}, name), html("dd", {}, value)]);
  return html("dl", {}, ...cells);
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
