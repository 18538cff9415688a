"""Finds how far the work on some tensors can be done ahead, with no other input."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Iterable, Sequence

from graphcore.ir import Node, dims, ops
from graphcore.language.functions.operands import own_node
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor, TensorList, listed


def downstream(tensors: Tensor | Iterable[Tensor]) -> TensorList:
    """For each tensor, the farthest one along its chain of single consumers.

    The chain ends before anything that depends on more than `tensors` and constants. The results
    are in the order of `tensors`, and one that several lead to is listed once.
    """
    given = listed("downstream", tensors)
    if not given:
        return given
    graph = given[0].graph
    starts = [own_node(graph, tensor, "downstream") for tensor in given]
    gc.collect()  # A consumer that only garbage refers to does not count.
    return TensorList(map(graph.core.tensors.handle, dict.fromkeys(_chain_ends(graph, starts))))


def _chain_ends(graph: Graph, starts: Sequence[Node]) -> list[Node]:
    nodes = graph.core.tensors.nodes()
    fixed, fixed_dims = set(starts), dims.symbols(size for node in starts for size in node.shape)
    consumers: defaultdict[Node, set[Node]] = defaultdict(set)
    for node in nodes:
        for operand in node.operands:
            consumers[operand].add(node)
        fed = node.op in (ops.input_, ops.variable)
        if not fed and fixed.issuperset(node.operands) and dims.symbols(node.sizes()) <= fixed_dims:
            fixed.add(node)

    # A step inside a function, such as the broadcast of a bias, is no tensor of the user's.
    last_result: dict[Node, Node | None] = {}
    for node in reversed(nodes):
        last_result[node] = node if node in graph.core.tensors.results else None
        if len(consumers[node]) == 1 and consumers[node] <= fixed:
            [consumer] = consumers[node]
            last_result[node] = last_result[consumer] or last_result[node]
    return [last_result[node] or node for node in starts]
