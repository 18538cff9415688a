"""Deep-copies tensors within their graph, so that a module's copy takes the same inputs.

Whether a `deepcopy` stays in a graph is settled by the first part of it that it meets, and is
noted in its memo: as what stands for the graph's shell.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from graphcore.errors import UsageError
from graphcore.ir import Node, ops
from graphcore.ir.binding import with_binders
from graphcore.language import copying
from graphcore.language.functions.weak_types import LEVELS
from graphcore.runtime.locks import building
from graphcore.runtime.variables import Slot

if TYPE_CHECKING:
    from graphcore.language.graph import Graph
    from graphcore.language.tensor import Tensor

Memo = dict[int, Any]

_in_module: ContextVar[bool] = ContextVar("in_module", default=False)


@contextmanager
def within_graphs() -> Iterator[None]:
    """Marks the copying of a module's attributes."""
    token = _in_module.set(True)
    try:
        yield
    finally:
        _in_module.reset(token)


def stays_in(graph: Graph, memo: Memo) -> bool:
    """Whether this `deepcopy` makes its copies in `graph` itself."""
    if _in_module.get():
        memo.setdefault(id(graph.core.shell), graph)
    return memo.get(id(graph.core.shell)) is graph


def copy_tensor(tensor: Tensor, memo: Memo) -> Tensor:
    if stays_in(graph := tensor.graph, memo):
        return clones(graph, [tensor.node], memo)[0]
    copy: Tensor = copying.copied(graph, copying.reduce_tensor(tensor), memo)
    return copy


def copy_graph(graph: Graph, memo: Memo) -> Graph:
    if not stays_in(graph, memo):
        copy: Graph = copying.copied(graph, copying.reduce_graph(graph), memo)
        return copy
    if not _in_module.get():
        raise UsageError(
            "deepcopy: a module has just been copied within this graph, so the graph cannot be "
            "copied with it; put the graph first, as in copy.deepcopy((g, model))"
        )
    return graph


def clones(graph: Graph, roots: Sequence[Node], memo: Memo) -> list[Tensor]:
    """Returns `roots`, computed from the same inputs and from a copy of each variable."""
    core = graph.core
    nodes = [x for x in with_binders(roots, core.tensors.binders) if id(x) not in memo]
    memo.setdefault(id(memo), []).append(nodes)  # As `deepcopy` does, so that no id is reused.
    slots = {node: core.variables.slots[node] for node in nodes if node.op is ops.variable}
    values = core.lock.reading(lambda: {node: slot.snapshot() for node, slot in slots.items()})
    for node in nodes:
        if node in values:
            new = _variable(graph, node, values[node])
        else:
            new = node.with_operands(memo[id(x)] for x in node.operands)
        if new is not node and node.op is ops.bind_dim:
            raise UsageError(
                f"deepcopy: the size {node.attrs['size']} depends on variables, so its tensors "
                "cannot be copied within their graph; write copy.deepcopy((g, model))"
            )
        if node in LEVELS:
            LEVELS[new] = LEVELS[node]
        memo[id(node)] = new
    return [core.wrap(memo[id(node)]) for node in roots]


def _variable(graph: Graph, old: Node, slot: Slot) -> Node:
    """Adds a variable that lasts only while in use, since a loop may make a copy at each step."""
    variables, random = graph.core.variables, graph.core.random
    with building:
        listing, is_counter = variables.listing(old), random.roles([old])[old].draw
        if is_counter:
            slot = Slot("the counter has not been started", trainable=False)
        name = variables.free_name(wanted := f"{old.attrs['name']}.copy")
        variables.add(
            new := ops.variable(name=name, shape=old.shape, dtype=old.dtype), slot, wanted
        )
        variables.release([new])
        variables.mark_as(new, listing)
        if is_counter:
            random.add_counter(new)
    return new
