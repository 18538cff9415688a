"""What `graphc` says of a pass: what it is for, what it changed, and what it left."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Mapping

from rich import filesize

from graphcore.compilers.passes import Pass
from graphcore.drawing.description import listed_nodes
from graphcore.errors import ShapeError
from graphcore.ir import Module

MAX_LISTED_OPS = 6
"""How many ops a row names, largest change first, so that it stays a line or two long."""


def purpose(of: Pass) -> str:
    """Returns the first paragraph of a pass's docstring, on one line."""
    return " ".join(inspect.cleandoc(of.__doc__ or "").partition("\n\n")[0].split())


def figures(module: Module, sizes: Mapping[str, int]) -> dict[str, str]:
    """Counts the nodes, the ops that have operands, the kernels and the memory."""
    # It brings in the scheduler, which `graphc --help` should not wait for.
    from graphcore.cli.footprint import footprint

    nodes = list(listed_nodes(module))
    counts = {"nodes": str(len(nodes)), "ops": str(sum(bool(node.operands) for node in nodes))}
    try:
        kernels, nbytes = footprint(module, sizes)
    except ShapeError:  # At these sizes a dim expression divides by zero.
        return counts | {"kernels": "-", "memory": "-"}
    return counts | {"kernels": str(kernels), "memory": filesize.decimal(nbytes)}


def changes(before: Module, after: Module) -> str:
    """Summarizes what a pass did: mostly, how many of each op it added or removed."""
    gains = Counter(node.op.name for node in after.all_nodes())
    gains.subtract(node.op.name for node in before.all_nodes())
    changed = sorted((op for op in gains if gains[op]), key=lambda op: (-abs(gains[op]), op))
    notes = [f"{gains[op]:+} {op}" for op in changed[:MAX_LISTED_OPS]]
    if len(changed) > MAX_LISTED_OPS:
        notes.append(f"{len(changed) - MAX_LISTED_OPS} more")
    if gain := _count_constraints(after) - _count_constraints(before):
        notes.append(f"{gain:+} assume")
    if not notes and (before.nodes, before.results) != (after.nodes, after.results):
        same = set(before.nodes) == set(after.nodes) and before.results == after.results
        notes.append("reordered" if same else "rewired")
    if is_regrouped(before, after):
        notes.append("grouped into kernels")
    return ", ".join(notes) or "none"


def is_regrouped(before: Module, after: Module) -> bool:
    return after.groups is not None and after.groups != before.groups


def _count_constraints(module: Module) -> int:
    inner = (body.module for node in module.all_nodes() for body in node.regions.values())
    return sum(len(each.constraints) for each in (module, *inner))
