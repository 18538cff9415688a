"""Nested tuples, lists and dicts of tensors, as the functions that take a function see them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import Node, dtypes, ops
from graphcore.ir.dtypes import FLOAT64, DType
from graphcore.language.functions.operands import (
    Operand,
    graph_of,
    may_match,
    node_of,
    result_dtype,
)
from graphcore.language.functions.weak_types import weakness
from graphcore.language.graph import Graph
from graphcore.language.state import HasVariables
from graphcore.language.tensor import Tensor


def leaves(tree: Any, path: str = "") -> dict[str, Operand]:
    """Returns what is in `tree`, by paths such as `[0]['h']`. A None is nothing."""
    if isinstance(tree, Mapping | list | tuple):
        found: dict[str, Operand] = {}
        for key, item in items(tree):
            found |= leaves(item, extended(path, key))
        return found
    return {} if tree is None else {path: tree}


def filled(tree: Any, values: Mapping[str, Any], path: str = "") -> Any:
    """Returns `tree` with the value for each leaf's path in its place."""
    if not isinstance(tree, Mapping | list | tuple):
        return None if tree is None else values[path]
    parts = {key: filled(item, values, extended(path, key)) for key, item in items(tree)}
    if isinstance(tree, Mapping):
        return parts
    return getattr(tree, "_make", tuple if isinstance(tree, tuple) else list)(parts.values())


def wrapped(graph: Graph, tree: Any, nodes: Iterable[Node]) -> Any:
    """Returns `tree` with the tensors of `nodes` as its leaves."""
    return filled(tree, dict(zip(leaves(tree), map(graph.core.wrap, nodes), strict=True)))


def graph_in(op: str, tree: Any, *functions: Callable[..., Any]) -> Graph:
    """Returns the graph of the tensors in `tree`, or else of those that `functions` refer to."""
    for leaf in leaves(tree).values():
        if isinstance(leaf, Tensor):
            return leaf.graph
    graphs = set[Graph]()
    for function in functions:
        seen = inspect.getclosurevars(function) if inspect.isfunction(function) else None
        for value in (*seen.nonlocals.values(), *seen.globals.values()) if seen else [function]:
            if isinstance(value, HasVariables) and not isinstance(value, type):
                graphs.update(variable.graph for _, variable in value.named_variables())
            elif isinstance(value, Tensor | Graph):
                graphs.add(value if isinstance(value, Graph) else value.graph)
    return graphs.pop() if len(graphs) == 1 else graph_of(op, leaves(tree).values())


def with_tensors(graph: Graph, tree: Any) -> Any:
    """Returns `tree` with a constant in place of each array and each number."""
    found = leaves(tree).items()
    data = np.ndarray | np.generic | int | float
    return filled(
        tree, {path: graph.constant(x) if isinstance(x, data) else x for path, x in found}
    )


def as_node(op: str, graph: Graph, leaf: Operand, like: DType | None = None) -> Node:
    """Returns a leaf's node. One that `adapts` takes the dtype `like`."""
    if like is None or not adapts(leaf, like):
        own = result_dtype(op, [leaf])
        is_default = dtypes.is_float(own) and not hasattr(leaf, "dtype")
        return node_of(graph, leaf, op, graph.dtype if is_default else own)
    return ops.converted(node_of(graph, leaf, op, like), like)


def adapts(leaf: Operand, dtype: DType) -> bool:
    """Whether a leaf has no dtype of its own choosing, and loses nothing in `dtype`."""
    if isinstance(leaf, Tensor):
        return dtype == FLOAT64 and dtypes.is_float(leaf.dtype) and bool(weakness(leaf))
    is_number = not hasattr(leaf, "dtype")
    return is_number and dtypes.rank(result_dtype("", [leaf])) <= dtypes.rank(dtype)


def matched(op: str, what: str, tree: Any, paths: Iterable[str], other: str) -> dict[str, Operand]:
    """Returns the leaves of `tree` in the order of `paths`, which have to be just theirs."""
    found, paths = leaves(tree), list(paths)
    if found.keys() != set(paths):
        raise DTypeError(f"{op}: {what} holds {_listed(found)}, but {other} holds {_listed(paths)}")
    return {path: found[path] for path in paths}


def conformed(op: str, node: Node, like: Node, mismatch: str) -> Node:
    """Returns `node` with the spec of `like`, or raises `mismatch`."""
    if node.dtype != like.dtype or not may_match(node.shape, like.shape):
        error = DTypeError if node.dtype != like.dtype else ShapeError
        raise error(f"{op}: {mismatch}")
    return ops.conformed(node, like.shape, op)


def items(tree: Any) -> Iterator[tuple[Any, Any]]:
    return iter(tree.items()) if isinstance(tree, Mapping) else enumerate(tree)


def extended(path: str, key: Any) -> str:
    return f"{path}[{f'tensor {key.id}' if isinstance(key, Tensor) else repr(key)}]"


def _listed(paths: Iterable[str]) -> str:
    return ", ".join(path or "one tensor" for path in paths) or "nothing"
