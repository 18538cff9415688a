"""Builds a part of a graph again on other tensors, and at their sizes."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import Dim, Module, Node, Region, Size, binding, dims, ops, state_updates
from graphcore.ir.dims import Symbol, Unknown
from graphcore.ir.node import ancestry
from graphcore.language.functions.operands import Operand, node_of, own_node
from graphcore.language.graph import Graph
from graphcore.language.snapshot import Outputs, flatten
from graphcore.language.tensor import Tensor
from graphcore.source import attributed_to

_OP = "substitute"

Structure = TypeVar("Structure", bound=Outputs)
Bindings: TypeAlias = Mapping[Unknown, Size]


def substitute(outputs: Structure, replacements: Mapping[Tensor, Operand]) -> Structure:
    """`outputs`, computed with each key of `replacements` replaced by its value, all at once.

    The originals stay as they are. A named dim of an old tensor takes the size that the new one
    has there. Fixed sizes and dtypes have to match.
    """
    tensors, rebuild = flatten(outputs)
    if not isinstance(replacements, Mapping):
        raise DTypeError(f"{_OP}: needs a mapping from old tensors to new ones")
    if not tensors:
        return outputs
    graph = tensors[0].graph
    roots = [own_node(graph, tensor, _OP) for tensor in tensors]
    given = dict(_checked_pair(graph, *pair) for pair in replacements.items())
    binders = {
        k: x for k, x in graph.core.tensors.binders.items() if Symbol(k) not in _bindings(given)
    }
    nodes = state_updates.in_text_order(ancestry(roots, binding.sources(binders, given)))
    used = given.keys() & nodes
    given = {old: node for old, node in given.items() if old in used}

    sizes = dict(_bindings(given))
    # A dim that is bound by what changes is another dim, and so changes what has it.
    while fresh := new_dims(graph, _to_rebuild(nodes, given, sizes), sizes):
        sizes |= fresh
    new = {old: _fitted(node, old, sizes) for old, node in given.items()}
    # Each copy of a state update takes the next sequence number, so they are made in sequence.
    for node in _to_rebuild(nodes, given, sizes):
        with attributed_to(node.source):
            new[node] = rebuilt_in(graph, node, new, sizes)
    result: Structure = rebuild(graph.core.wrap(new.get(root, root)) for root in roots)
    return result


def new_dims(graph: Graph, nodes: Iterable[Node], known: Container[Unknown] = ()) -> Bindings:
    """Returns a new dim for each that one of `nodes` binds."""
    names = (name for name in binding.binders_among(nodes) if Symbol(name) not in known)
    return {Symbol(name): graph.core.tensors.new_dim(name.partition("#")[0]) for name in names}


def rebuilt_in(graph: Graph, node: Node, new: Mapping[Node, Node], sizes: Bindings) -> Node:
    """Makes `node` again, on the `new` operands and at the new `sizes`."""
    if node.op is not ops.bind_dim:
        return _rebuilt(node, new, sizes)
    [count], tensors = node.operands, graph.core.tensors
    size = tensors.bind(_resized(node.attrs["size"], sizes), new.get(count, count))
    return tensors.binders[str(size.name)]


def _checked_pair(graph: Graph, tensor: Tensor, value: Operand) -> tuple[Node, Node]:
    old = own_node(graph, tensor, _OP)
    new = node_of(graph, value, _OP, like=old.dtype)
    mismatch = f"{_OP}: {new.spec} cannot stand for {tensor}"
    if new.dtype != old.dtype:
        raise DTypeError(mismatch)
    if new.ndim != old.ndim or any(
        isinstance(has, int) and isinstance(needs, int) and has != needs
        for has, needs in zip(new.shape, old.shape, strict=True)
    ):
        raise ShapeError(mismatch)
    return old, new


def _bindings(given: Mapping[Node, Node]) -> Bindings:
    """The new size of each dim that changes. Where two are offered, they will have to be equal."""
    sizes: dict[Symbol, Size] = {}
    for old, new in given.items():
        for was, now in zip(old.shape, new.shape, strict=True):
            if isinstance(was, Dim) and was.name:
                sizes.setdefault(Symbol(was.name), now)
    return {symbol: size for symbol, size in sizes.items() if size != symbol.dim}


def _to_rebuild(nodes: Sequence[Node], given: Collection[Node], sizes: Bindings) -> list[Node]:
    """Returns the nodes that depend on a replaced tensor, or only on its size."""
    changed = set(given)
    resized: set[Node] = set()
    # What comes from an input or a variable that stays has to stay at the old size.
    old_sized: set[Node] = set()
    for node in nodes:
        if node in given:
            continue
        sized = any(not dims.unknowns(size).isdisjoint(sizes) for size in node.sizes())
        if not changed.isdisjoint(node.operands):
            changed.add(node)
        elif (node.op.external and sized) or not old_sized.isdisjoint(node.operands):
            old_sized.add(node)
        elif sized or not resized.isdisjoint(node.operands):
            resized.add(node)
    # With the original's body, the copy of a state update would be that same update.
    own = [
        x for each in state_updates.among(changed - set(given)) for x in state_updates.body(each)
    ]
    chosen = changed.union(resized, own).difference(given)
    return [node for node in nodes if node in chosen]


def _rebuilt(node: Node, new: Mapping[Node, Node], sizes: Bindings) -> Node:
    operands = [_fitted(new.get(x, x), x, sizes) for x in node.operands]
    if node.op is ops.with_update and operands[1].op is not ops.variable:
        return operands[0]
    attrs = {name: _resized(value, sizes) for name, value in node.attrs.items()}
    return _fitted(node.op(*operands, **attrs), node, sizes)


def _fitted(node: Node, old: Node, sizes: Bindings) -> Node:
    """`node` with the shape that `old` has at the new sizes."""
    return node if node.is_tuple else ops.conformed(node, _resized(old.shape, sizes), _OP)


def _resized(value: Any, sizes: Bindings) -> Any:
    if isinstance(value, tuple):
        return tuple(_resized(item, sizes) for item in value)
    if isinstance(value, Region) and any(
        dims.unknowns(size) & sizes.keys() for size in value.sizes
    ):
        new: dict[Node, Node] = {}
        for node in dict.fromkeys([*value.parameters, *value.module.nodes]):
            with attributed_to(node.source):
                new[node] = _rebuilt(node, new, sizes)
        module = replace(
            Module.of(new.values()), outputs=tuple(map(new.__getitem__, value.outputs))
        )
        return Region([new[x] for x in value.parameters], module)
    return dims.substitute(value, sizes) if sizes and isinstance(value, Dim) else value
