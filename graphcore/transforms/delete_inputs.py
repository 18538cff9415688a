"""Cuts a graph at some kept tensors: they become variables, and what led up to them goes."""

from __future__ import annotations

import gc
from collections.abc import Collection, Iterable

from graphcore.ir import Node, ops
from graphcore.ir.node import ancestry
from graphcore.language.functions.operands import own_node
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor, listed
from graphcore.source import current_source

_OP = "delete_inputs"


def delete_inputs(tensors: Tensor | Iterable[Tensor]) -> None:
    """Makes each tensor a variable that holds its kept value, and deletes what only served it.

    Whatever another tensor or a program still needs stays. A variable is left as it is.
    """
    given = listed(_OP, tensors)
    if given:
        given[0].graph.core.lock.writing(_cut, given[0].graph, given)


def _cut(graph: Graph, tensors: Iterable[Tensor]) -> None:
    for tensor in tensors:
        own_node(graph, tensor, _OP)
        tensor._held(_OP).check()
    cuts = {tensor.node for tensor in tensors}
    behind = set(ancestry(cuts)) - cuts
    unused = behind - _needed(graph, cuts, behind)
    if unused != behind:
        gc.collect()  # A user that only garbage refers to does not count.
        unused = behind - _needed(graph, cuts, behind)

    new: dict[Node, Node] = {}
    for node in graph.core.tensors.nodes():
        if node in unused:
            _delete(graph, node)
        elif node in cuts and node.op is not ops.variable:
            new[node] = _as_variable(graph, node)
        elif not new.keys().isdisjoint(node.operands):
            new[node] = node.with_operands(new.get(x, x) for x in node.operands)
    for old, node in new.items():
        _rebind(graph, old, node)


def _needed(graph: Graph, cuts: Collection[Node], behind: Collection[Node]) -> set[Node]:
    """What the tensors beside and beyond the cuts, and the programs' results, will depend on."""
    users = [node for node in list(graph.core.tensors.handles) if node not in behind]
    users += [tensor.node for program in list(graph.core.programs) for tensor in program.asked_for]
    return set(ancestry(users, lambda node: () if node in cuts else node.operands))


def _as_variable(graph: Graph, node: Node) -> Node:
    """It takes over the kept value's slot, which a program that keeps `node` goes on writing."""
    _forget_input(graph, node)
    wanted = node.attrs["name"] if node.op is ops.input_ else "kept"
    name = graph.core.variables.free_name(wanted)
    variable = ops.variable(name=name, shape=node.shape, dtype=node.dtype)
    graph.core.variables.add(variable, graph.core.variables.kept.pop(node), wanted)
    return variable


def _rebind(graph: Graph, old: Node, new: Node) -> None:
    if (tensor := graph.core.tensors.handles.pop(old, None)) is not None:
        tensor.node = new
        graph.core.tensors.handles[new] = tensor
    if old in graph.core.variables.kept:
        graph.core.variables.kept[new] = graph.core.variables.kept.pop(old)
    if old in graph.core.tensors.results:
        graph.core.tensors.results.add(new)


def _delete(graph: Graph, node: Node) -> None:
    """Programs and handles may outlive the node, so they are told why it is gone."""
    slot = graph.core.variables.slots.get(node) or graph.core.variables.kept.pop(node, None)
    if slot is None and node not in graph.core.tensors.handles:
        return
    tensor = graph.core.tensors.handle(node)
    reason = (
        f"{tensor} was deleted by {_OP} at {current_source()}, since it only served to compute "
        "tensors that are now variables"
    )
    if slot:
        slot.clear(f"{reason}; this program still reads it, so compile it again")
    if node.op is ops.variable:
        graph.core.variables.remove(node)
    _forget_input(graph, node)
    del graph.core.tensors.handles[node]
    tensor._delete(reason)


def _forget_input(graph: Graph, node: Node) -> None:
    if node.op is ops.input_:
        del graph.core.tensors.inputs[node.attrs["name"]]
