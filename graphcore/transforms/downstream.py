"""Finds how far the work on some tensors can be done ahead, with no other input."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from graphcore.ir import Node, dims
from graphcore.ir.node import ancestry
from graphcore.language.snapshot import Outputs, nodes_of
from graphcore.language.tensor import Tensor, TensorList, listed
from graphcore.runtime.garbage import collect_garbage


def downstream(tensors: Tensor | Iterable[Tensor], *, outputs: Outputs = None) -> TensorList:
    """Returns, for each tensor, the farthest one along its chain of single consumers.

    The chain ends before anything that depends on more than `tensors` and constants. The results
    are in the order of `tensors`, and one that several lead to is listed once. The consumers are
    those that `outputs` need, or by default all the tensors that the caller can still reach.
    """
    given = listed("downstream", tensors)
    if not given:
        return given
    graph = given[0].graph
    starts, ends = nodes_of(graph, given, "downstream"), nodes_of(graph, outputs, "downstream")
    if outputs is None:
        collect_garbage()
    nodes = graph.core.tensors.in_use() if outputs is None else ancestry([*starts, *ends])
    fixed, fixed_dims = set(starts), dims.symbols(size for node in starts for size in node.shape)
    consumers: defaultdict[Node, set[Node | None]] = defaultdict(set)
    consumers.update({node: {None} for node in ends})  # The caller consumes an output.
    for node in nodes:
        for operand in node.operands:
            consumers[operand].add(node)
        fed = node.op.external
        if not fed and fixed.issuperset(node.operands) and dims.symbols(node.sizes()) <= fixed_dims:
            fixed.add(node)

    # A step inside a function, such as the broadcast of a bias, is no tensor of the user's.
    last_result: dict[Node | None, Node | None] = {}
    for node in reversed(nodes):
        last_result[node] = node if node in graph.core.tensors.results else None
        if len(consumers[node]) == 1 and consumers[node] <= fixed:
            [consumer] = consumers[node]
            last_result[node] = last_result[consumer] or last_result[node]
    found = dict.fromkeys(last_result[node] or node for node in starts)
    return TensorList(map(graph.core.tensors.handle, found))
