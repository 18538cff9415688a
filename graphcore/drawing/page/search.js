// Finds the nodes and the blocks of a step, in closed blocks too, and says what matched.
"use strict";

/** So many characters are shown before a match in a long text. */
const LEAD_CHARACTERS = 14;

const nounOf = (item) => (isNode(item) ? "node" : item.members ? "kernel" : "block");

/** The texts that an item is found by, each as `[what it is, text]`, the most telling first. */
function fieldsOf(item) {
  if (!isNode(item))
    return [
      [nounOf(item), item.title],
      ["kind", kindsAmong(item.members ?? [])],
    ];
  const own = item.model_node ?? { outputs: [] };
  const former = new Set();
  for (let x = item; x; x = x.origin) if (x.op !== item.op) former.add(x.op);
  const namesOf = ({ model_node: x }) => (x ? [x.name, ...x.outputs] : []);
  const replaced = new Set(forebearsOf(item).flatMap(namesOf));
  return [
    ["name", item.name],
    ["op", item.op],
    ["name", item.label],
    ...item.outputs.map((name) => ["output", name]),
    ...item.roles.map((role) => ["result", role]),
    ["kind", item.kind],
    ["model's name", own.name],
    ...own.outputs.map((name) => ["gives", name]),
    ["layer", own.layer],
    ["model's op", own.op],
    ["layer's type", own.layer_type],
    ...[...former].map((op) => ["was", op]),
    ...[...replaced].map((name) => ["stands for", name]),
    ["place", item.place],
    ["source", item.quote],
    ["gradient", item.gradient_of && `gradient of ${item.gradient_of}`],
    ["change", item.mark],
    ["type", item.type],
  ];
}

/** Matches `text` as it is, in any case. A number is whole: `kernel 1` is not in `kernel 12`. */
function patternFor(text) {
  const escaped = text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  return new RegExp(
    `${/^\d/.test(text) ? "(?<!\\d)" : ""}${escaped}${/\d$/.test(text) ? "(?!\\d)" : ""}`,
    "i",
  );
}

/**
 * The items that have `query` in one text, or failing that, each of its words in some text.
 *
 * Each result has its `item`, and its `hits`: the `field`, its `text`, and the `match` in that.
 */
function search(step, query) {
  const words = query.split(/\s+/).filter(Boolean);
  if (!words.length) return [];
  step.index ??= itemsOf(step).map((item) => [item, fieldsOf(item)]);
  const matching = (patterns) =>
    step.index
      .map(([item, fields]) => ({ item, hits: patterns.map((each) => bestHit(fields, each)) }))
      .filter(({ hits }) => hits.every(Boolean));
  const whole = matching([patternFor(query.trim())]);
  const found = whole.length ? whole : matching(words.map(patternFor));
  // Of the nodes that have one name, the one that does the work is first, and then the result.
  const tie = (item) => (!isNode(item) ? 0.3 : item.kind ? 0 : isInner(item) ? 0.2 : 0.1);
  // A layer has the name of its nodes, so it comes after them all.
  const rank = ({ item, hits }) => hits[0].rank + (nounOf(item) === "block" ? 200 : tie(item));
  return found.sort((a, b) => rank(a) - rank(b));
}

/** A text that is all of the query comes before one that only has it. */
function bestHit(fields, pattern) {
  const hits = fields.flatMap(([field, text], at) => {
    const match = text && pattern.exec(text);
    return match ? [{ field, text, match, rank: at + (match[0] === text ? 0 : 100) }] : [];
  });
  return hits.reduce((a, b) => (b.rank < a.rank ? b : a), hits[0]);
}

/** What is `found` may be of another step than the one that is `shown`. */
function searchResults(found, shown, select) {
  const byNoun = Map.groupBy(found, ({ item }) => nounOf(item));
  const counts = [...byNoun].map(([noun, own]) => counted(own.length, noun)).join(" and ");
  const step = found[0]?.item.step ?? shown;
  const where = step === shown ? "" : ` in ${step.name}, and none in this step`;
  return [remark(`${counts || "Nothing"} found${where}`), rows(found, (x) => resultRow(x, select))];
}

function resultRow({ item, hits }, select) {
  const title = html(
    "span",
    {},
    isNode(item) ? dotted(fullName(item), item.ghost && item.mark) : item.title,
  );
  const lines = hits.map(({ field, text, match }) => {
    const lead = text.slice(0, match.index);
    const shown = lead.length > LEAD_CHARACTERS ? `\u2026${lead.slice(-LEAD_CHARACTERS)}` : lead;
    const rest = text.slice(match.index + match[0].length);
    return html(
      "span",
      { class: "faint", title: text },
      `${field}: ${shown}`,
      html("mark", {}, match[0]),
      rest,
    );
  });
  return button({ class: "hit" }, () => select(item), title, ...lines);
}
