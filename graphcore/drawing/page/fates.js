// Ties the nodes of a step to those of the one before, by what the compiler recorded of each.
"use strict";

/** What a pass may have done to a node, with the sign that the drawing has for it. */
const MARKS = { added: "+", rewritten: "~", absorbed: "\u00bb", merged: "=", removed: "\u2212" };

/**
 * Gives each old node its `next`, and each new one its `origin` and perhaps a `mark`.
 *
 * A node that is gone leaves a ghost, to be drawn where it was. A merged one's says `into` what.
 * So does an absorbed one, which is a piece of a pattern, and stays unused until `dead_code`.
 */
function linkSteps(before, after, record) {
  const named = (step, id) => (step.all[id]?.name ? step.all[id] : undefined);
  for (const node of after.nodes)
    node.origin = named(before, record ? record.origins[node.id] : node.id);
  record?.added.forEach((id) => (after.all[id].mark = "added"));

  for (const old of before.nodes) {
    const id = record ? record.successors[old.id] : old.id;
    const [next, rule] = [named(after, id), record?.rules[old.id]];
    const fate = next ? (record?.fates[old.id] ?? "kept") : "removed";
    if (fate === "kept" || fate === "rewritten") {
      old.next = Object.assign(next, { identity: old.identity, rule });
      if (fate === "rewritten") next.mark = fate;
      const whole = named(after, record?.absorbed[old.id]);
      whole?.absorbed.push(Object.assign(next, { mark: "absorbed", into: whole }));
    } else {
      const number = !next && fate !== record.fates[old.id] && after.all[id];
      old.next = Object.assign(ghostOf(old, after), { mark: fate, into: next, rule });
      if (number && !number.dead) old.next.number = numberText(number.attrs.value);
      next?.merged.push(old.next);
      after.ghosts.push(old.next);
    }
  }
  for (const ghost of after.ghosts) {
    ghost.operands = ghost.origin.operands.map((x) => x.next);
    ghost.scope = scopeAfter(ghost.origin.scope);
  }
}

/** A ghost has these of the node that it was. */
const LOOKS =
  "name op label kind type shape text source place quote model_node gradient_of identity";

function ghostOf(old, step) {
  const looks = Object.fromEntries(LOOKS.split(" ").map((field) => [field, old[field]]));
  return { ...looks, ...unlinked(step, step.all.length + old.id), ghost: true, origin: old };
}

function scopeAfter(region) {
  if (!region) return undefined;
  const own = region.holder.next.bodies?.find((body) => body.name === region.name);
  return own ?? scopeAfter(region.holder.scope);
}

/** What stands for a node in the next step. That is a ghost if the step removes it. */
function successorOf(node) {
  const { next } = node.into ?? node;
  return next?.into ?? next;
}

/** The nodes of this step and of earlier ones that `node` stands for, or was made for. */
function forebearsOf(node) {
  return postorder([node], (x) => [x.origin, ...x.merged, ...x.absorbed].filter(Boolean));
}

/** What its own step did to a node, in a few words. */
function fateText(node) {
  const { mark, origin, into, number, rule } = node;
  const replaced = [...node.merged, ...node.absorbed];
  const texts = [];
  if (mark === "added") texts.push(origin ? `added for ${fullName(origin)}` : "added");
  const left = origin?.scope && !node.scope && !node.ghost && origin.scope.holder;
  if (left) texts.push(`moved out of ${fullName(left)}`);
  else if (mark === "rewritten") texts.push(`rewritten from ${fullName(origin)}`);
  if (into) texts.push(`${mark} into ${fullName(into)}`);
  if (mark === "removed") texts.push(number ? `became the number ${number}` : "removed");
  if (rule) texts.push(`by the rule ${rule}`);
  if (replaced.length) texts.push(`took the place of ${counted(replaced.length, "other node")}`);
  if (node.dead && !origin?.dead && !into) texts.push("left unused");
  const [now, old] = [node, origin].map((x) =>
    x?.kernels.map(({ title }) => title.split(":")[0]).join(", "),
  );
  if (now && now !== old) texts.push(`put in ${now}`);
  return texts.join(", ");
}
