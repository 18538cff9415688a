"""Turns a part of a graph into a document, ready to be written."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from graphcore.errors import UsageError
from graphcore.ir import Module, Node, dims, state_updates
from graphcore.ir.text.document import Document, Holding, default_names
from graphcore.language.functions import weak_types
from graphcore.language.graph import Graph
from graphcore.language.snapshot import Outputs, Updates, flatten, snapshot, stated_updates
from graphcore.language.tensor import Tensor
from graphcore.optim.buffers import is_buffer


def named_outputs(outputs: Outputs) -> dict[str, Tensor]:
    """Names the outputs by a dict's keys, with those of nested ones joined by dots."""
    tensors, _ = flatten(outputs)
    names = list(_paths(outputs)) if isinstance(outputs, Mapping) else default_names(len(tensors))
    named = dict(zip(names, tensors, strict=True))
    if len(named) < len(names):
        twice = next(name for name in named if names.count(name) > 1)
        raise UsageError(f"two outputs have the name {twice!r}")
    return named


def _paths(item: Any, *keys: str) -> Iterator[str]:
    if isinstance(item, Tensor):
        yield ".".join(keys)
    elif item is not None:
        for key, member in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from _paths(member, *keys, str(key))


def as_built(graph: Graph, outputs: Sequence[Tensor], updates: Updates) -> Module:
    """Returns the module with its state updates unapplied, and its nodes in the order built."""
    whole = snapshot(graph, outputs, updates)
    stated = {old.node: whole.updates[old.node] for old, _ in stated_updates(updates)}
    module = Module.of(whole.outputs, stated, graph.core.tensors.binders)
    nodes = state_updates.in_text_order(graph.core.tensors.in_order(module.nodes))
    # Each node gives its own constraints again when it is read.
    module = replace(module, nodes=tuple(nodes), constraints=())
    return weak_types.resolved(module)


def to_document(
    graph: Graph, module: Module, output_names: Sequence[str], inputs: Sequence[Node] = ()
) -> Document:
    """Returns the document for a module of `graph`. It shares the arrays, so hold the lock.

    It also declares `inputs`, which a call may give whether or not they are read.
    """
    leaves = {*module.inputs, *module.variables, *inputs}
    fixed = dims.symbols(size for node in leaves for size in node.shape)
    # As in `zeros(x.shape)`, an input or a variable may be there only to give a dim.
    others = graph.core.variables.with_dims(module.dim_names() - fixed, leaves)
    for node in [*others, *(tensor.node for tensor in graph.inputs.values())]:
        if dims.symbols(node.shape) - fixed and dims.symbols(node.shape) & module.dim_names():
            leaves.add(node)
    declared = [tensor.node for tensor in graph.inputs.values() if tensor.node in leaves]
    variables = graph.core.variables.in_order(leaves)
    # Unread ones go first too. The others keep their places, on which state updates depend.
    unread = leaves.difference(module.nodes)
    nodes = dict.fromkeys([*declared, *(x for x in variables if x in unread), *module.nodes])
    return Document(
        replace(module, nodes=tuple(nodes), inputs=tuple(declared)),
        output_names,
        _holdings(graph, variables, module.updates),
        {tensor.node: name for name, tensor in reversed(graph.core.tensors.named.items())},
    )


def _holdings(
    graph: Graph, variables: Sequence[Node], updated: Iterable[Node]
) -> dict[Node, Holding]:
    """Returns each variable's role and value, less the RNG counters that a load is to reseed."""
    numbers = {node: draw for draw, node in graph.core.random.counters().items()}
    holdings = {node: _holding(graph, node, numbers.get(node, 0)) for node in variables}
    changed = {holdings[node].role for node in updated if node in holdings}
    serves = any(holding.role == "parameter" for holding in holdings.values())
    # What updates only state is a simulation's step, unless that state is a model's cache.
    if not (changed & {"parameter", "buffer"} or ("state" in changed and not serves)):
        for node, draw in numbers.items():
            if node in holdings and not graph.core.random.is_fixed(draw):
                holdings[node] = holdings[node]._replace(array=None)
    return holdings


def _holding(graph: Graph, variable: Node, draw: int) -> Holding:
    slot = graph.core.variables.slots[variable]
    role = "buffer" if is_buffer(graph.core.tensors.handle(variable)) else "state"
    role = "draw" if draw else "parameter" if slot.trainable else role
    return Holding(role, None if slot.is_empty else slot.array, draw, slot.dims)
