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
    ends, forked = _chain_ends(graph, starts)
    # A consumer that only garbage refers to does not count, whenever Python gets round to it.
    if forked and gc.collect():
        ends, _ = _chain_ends(graph, starts)
    return TensorList(map(graph._handle, dict.fromkeys(ends)))


def _chain_ends(graph: Graph, starts: Sequence[Node]) -> tuple[list[Node], bool]:
    """The end of each chain, and whether any stops at a node with several consumers."""
    nodes = graph._nodes()
    fixed, fixed_dims = set(starts), dims.symbols(size for node in starts for size in node.shape)
    consumers: defaultdict[Node, set[Node]] = defaultdict(set)
    for node in nodes:
        for operand in node.operands:
            consumers[operand].add(node)
        fed = node.op in (ops.input_, ops.variable)
        if not fed and fixed.issuperset(node.operands) and dims.symbols(node.sizes()) <= fixed_dims:
            fixed.add(node)

    last: dict[Node, Node] = {}
    # A step inside a function, such as the broadcast of a bias, is no tensor of the user's.
    last_result: dict[Node, Node | None] = {}
    for node in reversed(nodes):
        last[node], last_result[node] = node, node if node in graph._results else None
        if len(consumers[node]) == 1 and consumers[node] <= fixed:
            [consumer] = consumers[node]
            last[node] = last[consumer]
            last_result[node] = last_result[consumer] or last_result[node]
    forked = any(len(consumers[last[node]]) > 1 for node in starts)
    return [last_result[node] or node for node in starts], forked
