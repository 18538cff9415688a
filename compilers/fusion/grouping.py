"""Puts materialised nodes into groups that each become one kernel.

A group's members share its parallel loops, the rows. A node joins the groups of its operands when
it reads them only within its own row. Every group has a level, above those of all the groups that
it reads, so merging within a level cannot make a cycle, and no search for one is needed.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from graphcore.compilers.fusion import accesses
from graphcore.compilers.fusion.accesses import Pattern, is_pointwise, natural_rows
from graphcore.ir import Group, Kind, Member, Node, Shape, dims

MAX_KERNEL_WEIGHT = 200
"""The most nodes in a kernel. LLVM's time grows faster than linearly with a function's size."""

MAX_LONE_ROW = 1 << 15
"""A kernel with a single row runs on one thread, which pays only up to about this many elements."""

Rows = tuple[int, ...]


@dataclass(eq=False)
class _Draft:
    """A group that may still grow."""

    rows: dict[Node, Rows]
    weight: int
    level: int = 0
    ceiling: float = math.inf
    """The lowest level of a group that reads this one."""
    reductions: list[Node] = field(default_factory=list)
    """The members that are not pointwise, scans and sorts too. Their own loops fix their rows."""

    @property
    def rank(self) -> int:
        return len(next(iter(self.rows.values())))


def group_nodes(materialized: Mapping[Node, int]) -> tuple[Group, ...]:
    """Groups the nodes, given in order with their weights. Each group follows those it reads."""
    drafts: dict[Node, _Draft] = {}
    sweeps: dict[Node | None, Node] = {}
    last_effect: Node | None = None
    for node, weight in materialized.items():
        producers: dict[_Draft, list[tuple[Node, Pattern]]] = {}
        for source, pattern in accesses.reads(node, materialized):
            producers.setdefault(drafts[source], []).append((source, pattern))
        # Sums over the batch of one image share their sweep, as if each read the one before.
        image = _swept_image(node, producers)
        if (sibling := sweeps.get(image)) and drafts[sibling] not in producers:
            producers[drafts[sibling]] = [(sibling, (0,))]
        if image:
            sweeps[image] = node
        joined, rows = _choose_joined(node, weight, producers)
        if (writer := accesses.writer(node)) is not node:
            joined = [drafts[writer]]
        if node.op.kind is Kind.EFFECT:
            # It follows the one before as if it read it, so no group can span them backwards.
            if last_effect:
                producers.setdefault(drafts[last_effect], [])
            last_effect = node
        draft = _merged(node, rows, weight, joined)
        draft.level = _level(joined, producers)
        for producer in producers.keys() - joined:
            producer.ceiling = min(producer.ceiling, draft.level)
        drafts.update(dict.fromkeys(draft.rows, draft))

    groups: dict[_Draft, list[Member]] = {}
    for node in materialized:
        groups.setdefault(drafts[node], []).append(Member(node, drafts[node].rows[node]))
    return tuple(tuple(groups[draft]) for draft in sorted(groups, key=lambda draft: draft.level))


def _swept_image(
    node: Node, producers: Mapping[_Draft, Sequence[tuple[Node, Pattern]]]
) -> Node | None:
    """Returns the image that is made last, of those that `node` sums over their batch."""
    if not accesses.sums_over_batch(node):
        return None
    shape, latest = node.operands[0].shape, sorted(producers, key=lambda draft: -draft.level)
    return next((x for draft in latest for x, _ in producers[draft] if x.shape == shape), None)


def _choose_joined(
    node: Node, weight: int, producers: Mapping[_Draft, Sequence[tuple[Node, Pattern]]]
) -> tuple[list[_Draft], Rows]:
    """The groups that `node` joins into one, and its rows there."""
    joined: list[_Draft] = []
    rows = natural_rows(node)
    for draft in sorted(producers, key=lambda draft: (-draft.level, draft.rank)):
        wanted = rows if joined or not is_pointwise(node) else None
        found = _aligned_rows(draft, producers[draft], wanted)
        trial = [*joined, draft]
        if (
            found is not None
            and _level(trial, producers) < min(each.ceiling for each in trial)
            and weight + sum(each.weight for each in trial) <= MAX_KERNEL_WEIGHT
            and _is_worthwhile(node, found, trial)
        ):
            joined, rows = trial, found
    return joined, rows


def _level(joined: Sequence[_Draft], producers: Mapping[_Draft, object]) -> int:
    return max((draft.level + (draft not in joined) for draft in producers), default=0)


def _aligned_rows(
    draft: _Draft, reads: Sequence[tuple[Node, Pattern]], wanted: Rows | None
) -> Rows | None:
    """The reader's loops that run along the draft's rows, if they are the same for every read.

    A draft with no reduction may give up its trailing rows, to match those `wanted`.
    """
    rank = draft.rank if wanted is None or draft.reductions else len(wanted)
    found = {tuple(pattern[at] for at in draft.rows[source][:rank]) for source, pattern in reads}
    loops = tuple(sorted({loop for loop in next(iter(found)) if loop is not None}))
    return loops if found == {loops} and wanted in (None, loops) else None


def _is_worthwhile(node: Node, rows: Rows, joined: Sequence[_Draft]) -> bool:
    """Whether the merged group would be a kind of kernel that runs well."""
    reductions = [x for each in joined for x in each.reductions]
    reductions += [] if is_pointwise(node) else [node]
    added = _added_loops(node, rows, joined)
    if any(map(accesses.has_own_kernels, reductions)):
        return False
    if any(x.op.kind is Kind.CONTRACTION for x in reductions):
        return len(reductions) == 1 and is_pointwise(node) and not added
    if not rows and any(dims.estimate(dims.product(shape)) > MAX_LONE_ROW for shape in added):
        return False
    # Only a reduction or a scan is reason enough for a loop to stop being parallel.
    return added <= {accesses.inner_shape(x, natural_rows(x)) for x in reductions}


def _added_loops(node: Node, rows: Rows, joined: Sequence[_Draft]) -> set[Shape]:
    """The inner loops that joining would give to nodes that need none alone."""
    members = [(node, rows)]
    for each in joined:
        if each.rank != len(rows):
            members += [(member, own[: len(rows)]) for member, own in each.rows.items()]
    return {accesses.inner_shape(*member) for member in members if is_pointwise(member[0])} - {()}


def _merged(node: Node, rows: Rows, weight: int, joined: Sequence[_Draft]) -> _Draft:
    draft = _Draft({node: rows}, weight, reductions=[] if is_pointwise(node) else [node])
    for each in joined:
        draft.rows.update((member, own[: len(rows)]) for member, own in each.rows.items())
        draft.weight += each.weight
        draft.ceiling = min(draft.ceiling, each.ceiling)
        draft.reductions += each.reductions
    return draft
