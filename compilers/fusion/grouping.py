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
    last_effect: Node | None = None
    for node, weight in materialized.items():
        producers: dict[_Draft, list[tuple[Node, Pattern]]] = {}
        for source, pattern in accesses.reads(node, materialized):
            producers.setdefault(drafts[source], []).append((source, pattern))
        hosts, rows = _choose_hosts(node, weight, producers)
        if (writer := accesses.writer(node)) is not node:
            hosts = [drafts[writer]]
        if node.op.kind is Kind.EFFECT:
            # It follows the one before as if it read it, so no group can span them backwards.
            if last_effect:
                producers.setdefault(drafts[last_effect], [])
            last_effect = node
        draft = _merged(node, rows, weight, hosts)
        draft.level = _level(hosts, producers)
        for producer in producers.keys() - hosts:
            producer.ceiling = min(producer.ceiling, draft.level)
        drafts.update(dict.fromkeys(draft.rows, draft))

    groups: dict[_Draft, list[Member]] = {}
    for node in materialized:
        groups.setdefault(drafts[node], []).append(Member(node, drafts[node].rows[node]))
    return tuple(tuple(groups[draft]) for draft in sorted(groups, key=lambda draft: draft.level))


def _choose_hosts(
    node: Node, weight: int, producers: Mapping[_Draft, Sequence[tuple[Node, Pattern]]]
) -> tuple[list[_Draft], Rows]:
    """The groups that `node` joins into one, and its rows there."""
    hosts: list[_Draft] = []
    rows = natural_rows(node)
    for draft in sorted(producers, key=lambda draft: (-draft.level, draft.rank)):
        wanted = rows if hosts or not is_pointwise(node) else None
        found = _aligned_rows(draft, producers[draft], wanted)
        trial = [*hosts, draft]
        if (
            found is not None
            and _level(trial, producers) < min(host.ceiling for host in trial)
            and weight + sum(host.weight for host in trial) <= MAX_KERNEL_WEIGHT
            and _is_worthwhile(node, found, trial)
        ):
            hosts, rows = trial, found
    return hosts, rows


def _level(hosts: Sequence[_Draft], producers: Mapping[_Draft, object]) -> int:
    return max((draft.level + (draft not in hosts) for draft in producers), default=0)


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


def _is_worthwhile(node: Node, rows: Rows, hosts: Sequence[_Draft]) -> bool:
    """Whether the merged group would be a kind of kernel that runs well."""
    reductions = [x for host in hosts for x in host.reductions]
    reductions += [] if is_pointwise(node) else [node]
    added = _added_loops(node, rows, hosts)
    if any(map(accesses.has_own_kernels, reductions)):
        return False
    if any(x.op.kind is Kind.CONTRACTION for x in reductions):
        return len(reductions) == 1 and is_pointwise(node) and not added
    if not rows and any(dims.estimate(dims.product(shape)) > MAX_LONE_ROW for shape in added):
        return False
    # Only a reduction or a scan is reason enough for a loop to stop being parallel.
    return added <= {accesses.inner_shape(x, natural_rows(x)) for x in reductions}


def _added_loops(node: Node, rows: Rows, hosts: Sequence[_Draft]) -> set[Shape]:
    """The inner loops that joining would give to nodes that need none alone."""
    members = [(node, rows)]
    for host in hosts:
        if host.rank != len(rows):
            members += [(member, own[: len(rows)]) for member, own in host.rows.items()]
    return {accesses.inner_shape(*member) for member in members if is_pointwise(member[0])} - {()}


def _merged(node: Node, rows: Rows, weight: int, hosts: Sequence[_Draft]) -> _Draft:
    draft = _Draft({node: rows}, weight, reductions=[] if is_pointwise(node) else [node])
    for host in hosts:
        draft.rows.update((member, own[: len(rows)]) for member, own in host.rows.items())
        draft.weight += host.weight
        draft.ceiling = min(draft.ceiling, host.ceiling)
        draft.reductions += host.reductions
    return draft
