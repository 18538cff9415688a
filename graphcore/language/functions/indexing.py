"""NumPy's indexing: reading `x[index]`, and writing through `x.at[index]`."""

from __future__ import annotations

import operator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from graphcore.errors import BoundsError, DTypeError, ShapeError
from graphcore.ir import Dim, Literal, Node, Shape, Size, dtypes, ops
from graphcore.ir.dtypes import BOOL, INT64
from graphcore.ir.op import evaluate_constants
from graphcore.ir.ops.movement import inverse
from graphcore.language import arrays
from graphcore.language.functions.operands import (
    Operand,
    broadcast,
    fixed,
    may_match,
    node_of,
    own_node,
    stretched,
)
from graphcore.language.functions.results import finished
from graphcore.language.functions.selecting import true_indices
from graphcore.language.functions.slices import Span, position, span
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.language.graph import Graph


def index_node(op: str, graph: Graph, index: Operand, or_mask: bool = False) -> Node:
    """A tensor, an array, a list, an integer or a dim as a node of integers, `or_mask` bools."""
    if isinstance(index, Tensor):
        node = own_node(graph, index, op)
    elif isinstance(index, Dim):
        node = ops.dim(size=index)
    elif type(index) is int and index.bit_length() > 63:
        raise BoundsError(f"{op}: the index {index} is out of range")
    else:
        array = arrays.read_array(index, f"{op}: an index")
        like = array.dtype if array.size else INT64  # NumPy reads an empty list as floats.
        node = node_of(graph, array.astype(like), op, like)
    if not (dtypes.is_integer(node.dtype) or (or_mask and node.dtype == BOOL and node.ndim)):
        raise DTypeError(f"{op}: an index must hold integers, but is {node.spec}")
    return node


def checked(op: str, index: Node, size: Size, wrap: bool = True) -> Node:
    """`index` as positions within `size`. A fixed one is checked now, any other at each call."""
    named = f" in {index.attrs['name']!r}," if "name" in index.attrs else ""
    node = ops.check_index(index, size=size, wrap=wrap, what=f"{op}:{named} the index")
    if index.op.literal and not list(node.sizes()):
        evaluate_constants(node)
    return node


@dataclass(frozen=True)
class _Selection:
    """What an index selects: a region of `x`, and then the parts of that at some indices."""

    x: Node
    spans: list[Span]
    indices: dict[int, Node]
    """For each axis that an array indexes, its positions, broadcast to one shape."""
    shape: Shape
    """The indices' shape, then that of the slices and the new axes."""
    order: tuple[int, ...]
    """The permutation of `shape` that puts the indices' axes where NumPy does."""

    @property
    def place(self) -> dict[str, Shape]:
        return {
            "starts": tuple(part.start for part in self.spans),
            "steps": tuple(part.step for part in self.spans),
        }

    def region(self) -> Node:
        if self.spans == [Span(0, size) for size in self.x.shape]:
            return self.x
        return ops.slice_(self.x, shape=tuple(part.length for part in self.spans), **self.place)

    def picked(self, region: Node) -> Node:
        if not self.indices:
            return region
        return ops.gather(region, *self.indices.values(), axes=tuple(self.indices))


def _is_scalar(item: Any) -> bool:
    return isinstance(item, int | np.integer | Dim) and not isinstance(item, bool)


def _is_basic(item: Any) -> bool:
    return item is None or item is ... or isinstance(item, slice)


def _without_masks(op: str, tensor: Tensor, items: list[Any]) -> tuple[Node, list[Any]]:
    """Puts in place of each mask its indices, on as many axes as it has, whose sizes it shares."""

    def width(item: Any) -> int:
        return item.ndim if _is_mask(item) else int(item is not None and item is not ...)

    x, plain, axis = tensor.node, list[Any](), 0
    for item in items:
        if _is_mask(item):
            if not may_match(item.shape, sizes := x.shape[axis : axis + item.ndim]):
                raise BoundsError(
                    f"{op}: the mask {item.spec} does not fit {x.spec} at axis {axis}"
                )
            if item.op is ops.constant:
                x = ops.conformed(
                    x, (*x.shape[:axis], *item.shape, *x.shape[axis + item.ndim :]), op
                )
                plain += (fixed(Literal(at)) for at in np.nonzero(item.attrs["value"].array))
            else:
                plain += true_indices(op, tensor.graph, ops.conformed(item, sizes, op))
        else:
            plain.append(item)
        axis += max(x.ndim - sum(map(width, items)), 0) if item is ... else width(item)
    return x, plain


def _is_mask(item: Any) -> bool:
    return isinstance(item, Node) and item.dtype == BOOL


def _select(op: str, tensor: Tensor, index: Any) -> _Selection:
    x, items = tensor.node, list(index) if isinstance(index, tuple) else [index]
    items = [
        item if _is_basic(item) or _is_scalar(item) else index_node(op, tensor.graph, item, True)
        for item in items
    ]
    x, items = _without_masks(op, tensor, items)
    ellipses = sum(item is ... for item in items)
    given = sum(item is not None for item in items) - ellipses
    if ellipses > 1:
        raise BoundsError(f"{op}: an index can have only one ellipsis")
    if given > x.ndim:
        raise BoundsError(f"{op}: {given} indices are too many for {x.spec}")
    advanced = any(isinstance(item, Node) for item in items)

    spans: list[Span] = []
    sizes: list[Size] = []
    indices: dict[int, Node] = {}
    before = 0  # How many of `sizes` come before the indices.
    for item in items if ellipses else [*items, ...]:
        axis = len(spans)
        if item is None:
            sizes.append(1)
        elif item is ...:
            sizes += (skipped := x.shape[axis : axis + x.ndim - given])
            spans += [Span(0, size) for size in skipped]
        elif isinstance(item, slice):
            x, part = span(op, x, axis, item)
            spans.append(part)
            sizes.append(part.length)
        elif advanced:
            node = item if isinstance(item, Node) else index_node(op, tensor.graph, item)
            indices[axis], before = checked(op, node, x.shape[axis]), len(sizes)
            spans.append(Span(0, x.shape[axis]))
        else:
            x, at = position(op, x, axis, item if isinstance(item, Dim) else int(item))
            spans.append(Span(at, 1))
    if not indices:
        return _Selection(x, spans, {}, tuple(sizes), tuple(range(len(sizes))))

    try:
        nodes = broadcast(op, list(indices.values()))
    except ShapeError as error:
        raise BoundsError(error.message) from None  # NumPy's is an IndexError.
    places = [at for at, item in enumerate(items) if not _is_basic(item)]
    if places[-1] - places[0] >= len(places):
        before = 0  # Indices that are not side by side put their axes first.
    own, rest = range(nodes[0].ndim), range(nodes[0].ndim, nodes[0].ndim + len(sizes))
    order = (*rest[:before], *own, *rest[before:])
    indices = dict(zip(indices, nodes, strict=True))
    return _Selection(x, spans, indices, (*nodes[0].shape, *sizes), order)


def read(x: Tensor, index: Any) -> Tensor:
    """`x[index]`."""
    selection = _select("index", x, index)
    values = ops.reshaped(selection.picked(selection.region()), selection.shape)
    return finished(
        x.graph.core.wrap(ops.permuted(values, selection.order)), partial(read, x, index)
    )


class At:
    """What `x.at` gives: index it to choose the elements to change."""

    def __init__(self, x: Tensor) -> None:
        self._x = x

    def __getitem__(self, index: Any) -> Place:
        return Place(self._x, index)


class Place:
    """Some elements of a tensor. Its methods return a new tensor, and leave that one as it is."""

    def __init__(self, x: Tensor, index: Any) -> None:
        self._x, self._index = x, index

    def set(self, values: Operand) -> Tensor:
        """The tensor with `values` written here. Of a repeated index, the last one stays."""
        return self._written("at[].set", values)

    def add(self, values: Operand) -> Tensor:
        """The tensor with `values` added here, once for each time that an index occurs."""
        return self._written("at[].add", values, ops.scatter_add)

    def mul(self, values: Operand) -> Tensor:
        """The tensor multiplied here by `values`, once for each time that an index occurs."""
        return self._written("at[].mul", values, ops.scatter_mul)

    def max(self, values: Operand) -> Tensor:
        """The tensor with the greatest of each element here and its `values`. A NaN wins."""
        return self._written("at[].max", values, ops.scatter_max)

    def min(self, values: Operand) -> Tensor:
        """The tensor with the least of each element here and its `values`. A NaN wins."""
        return self._written("at[].min", values, ops.scatter_min)

    def _written(
        self, op: str, values: Operand, merge: ops.CombiningScatter | None = None
    ) -> Tensor:
        if merge and dtypes.kind(self._x.dtype) not in merge.combine.dtype_kinds:
            raise DTypeError(f"{op}: needs numbers, but got {self._x.spec}")
        selection = _select(op, self._x, self._index)
        region = selection.region()
        new = self._fitted(op, values, tuple(selection.shape[axis] for axis in selection.order))
        new = ops.permuted(new, inverse(selection.order))
        new = ops.reshaped(new, selection.picked(region).shape)
        if indices := selection.indices:
            scatter = merge or ops.scatter_set
            new = scatter(region, new, *indices.values(), axes=tuple(indices))
        elif merge:
            new = merge.combine(region, new)
        if region is not selection.x or not (indices or merge):
            new = ops.update_slice(selection.x, new, **selection.place)
        # Its dtype is as weak as that of their sum.
        return finished(self._x.graph.core.wrap(new), partial(operator.add, self._x, values))

    def _fitted(self, op: str, values: Operand, shape: Shape) -> Node:
        dtype = self._x.dtype
        node = node_of(self._x.graph, values, op, like=dtype)
        if dtypes.rank(node.dtype) > dtypes.rank(dtype):
            raise DTypeError(f"{op}: cannot put {node.spec} into {self._x.spec}; use `astype`")
        while node.ndim > len(shape) and node.shape[0] == 1:
            node = ops.reshaped(node, node.shape[1:])
        return stretched(op, ops.converted(node, dtype), shape)
