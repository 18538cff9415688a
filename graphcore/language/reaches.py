"""Tells `runtime/holders.py` which variables tensors, programs and graphs lead to."""

from __future__ import annotations

from collections.abc import Iterable

from graphcore.ir.node import ancestry
from graphcore.language.grad_store import GradStore
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor, deleted
from graphcore.program.program import Program
from graphcore.runtime.holders import Reach, own_reach


def using(tensors: Iterable[Tensor]) -> Reach:
    """Returns the reach of something that works with these tensors of one graph."""
    if not (given := [tensor for tensor in tensors if tensor.node.op is not deleted]):
        return Reach()
    slots, nodes = given[0].graph.core.variables.slots, ancestry(x.node for x in given)
    return Reach(used={slots[node] for node in nodes if node in slots})


@own_reach.register
def _(tensor: Tensor) -> Reach:
    found = using([tensor])
    return found if tensor.node.operands else Reach(found.used, found.used)


@own_reach.register
def _(program: Program) -> Reach:
    return using(program.asked_for)


@own_reach.register
def _(grads: GradStore) -> Reach:
    return using(grads.keys())


@own_reach.register
def _(graph: Graph) -> Reach:
    return Reach(listed=graph.core.variables.current_slots())
