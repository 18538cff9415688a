"""Constant-folds small tensors while a model loads, to numbers or to dim expressions.

ONNX computes shapes with ordinary ops. Following their nodes, rather than the ops of ONNX, means
that no op needs a second definition for shapes.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphcore.compilers.control.tracing import argument
from graphcore.formats.onnx import dim_arithmetic
from graphcore.formats.onnx.dim_arithmetic import Ratio
from graphcore.ir import Dim, Node, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import Array
from graphcore.ir.limits import MAX_DIM_TEXT
from graphcore.ir.node import ancestry
from graphcore.ir.op import Composite, Kind, evaluate
from graphcore.language import functions as fn
from graphcore.language.graph import Graph
from graphcore.language.tensor import Tensor
from graphcore.source import Source, attributed_to

MAX_ELEMENTS = 256
"""Shapes and pads have a few dozen elements. Larger constants are left to the compiler."""

_OPAQUE = ops.input_, argument, ops.with_update, ops.along_with
"""Those that have no value yet, and those that must not be folded away."""


class ConstantFolder:
    """Caches each node's value: an array, of objects if any is a dim, or else None."""

    def __init__(self, graph: Graph, may_read: Callable[[Node], bool]) -> None:
        """Folds the nodes of `graph`, and of its variables those that it `may_read`."""
        self._graph, self._may_read = graph, may_read
        self._values: dict[Node, Array | None] = {}
        self._int32_dims: dict[Dim, Source | None] = {}

    def value(self, node: Node) -> Array | None:
        values = self._values
        for x in ancestry([node], lambda x: x.operands if x not in values and is_small(x) else ()):
            if x not in values:
                value = values[x] = self._computed(x)
                if value is not None and value.dtype == object and x.dtype == dtypes.INT32:
                    for size in (size for size in value.flat if isinstance(size, Dim)):
                        self._int32_dims.setdefault(size, x.source)
        return values[node]

    def folded(self, tensor: Tensor) -> Tensor:
        """Folds `tensor` to a constant or to a vector of dims, if it is one."""
        if not tensor.node.operands or (value := self.value(tensor.node)) is None:
            return tensor
        if value.dtype != object:
            return self._graph.constant(value)
        if not dtypes.is_integer(tensor.dtype):
            return tensor
        return dim_vector(self._graph, value.ravel(), tensor.dtype).reshape(value.shape)

    def guarded(self, tensor: Tensor) -> Tensor:
        """Adds to `tensor` the checks that each dim which was folded as an int32 fits in one."""
        node, (low, high) = tensor.node, dtypes.extremes(dtypes.INT32)
        for size, source in self._int32_dims.items():
            complaint = f"the size {size} does not fit in the int32 that the model holds it in"
            with attributed_to(source):
                node = ops.requiring(node, int(low), size, complaint)
                node = ops.requiring(node, size, int(high), complaint)
        return tensor if node is tensor.node else self._graph.core.wrap(node)

    def _computed(self, node: Node) -> Array | None:
        if node.op is ops.dim:
            return _concrete(np.array(node.attrs["size"], object), node)
        if node.op is ops.constant:
            return evaluate(node, [], {})
        if not is_small(node) or node.op in _OPAQUE or list(node.sizes()):
            return None
        if node.op is ops.variable:
            return self._graph.core.tensors.handle(node).get() if self._may_read(node) else None
        if unrounded := ops.before_rounding(node):
            return self._values[unrounded]
        operands = [value for x in node.operands if (value := self._values[x]) is not None]
        if len(operands) < len(node.operands):
            return None
        if isinstance(node.op, Composite):
            return self.value(node.op.expand(*node.operands, **node.attrs))
        if all(x.dtype != object for x in operands):
            return evaluate(node, operands, {})
        result = on_dims(node, operands)
        return None if result is None else _concrete(np.asarray(result, object), node)


def dim_vector(graph: Graph, sizes: Any, dtype: Any = "int64") -> Tensor:
    """Builds a vector of integers and dims."""
    if not any(isinstance(size, Dim) for size in sizes):
        return graph.constant(np.array(sizes, dtype))
    return fn.stack([graph.constant(size, dtype) for size in sizes])


def is_small(node: Node) -> bool:
    if node.is_tuple:
        return False
    return all(isinstance(size, int) for size in node.shape) and node.spec.size <= MAX_ELEMENTS


def _is_symbolic(element: Any) -> bool:
    return isinstance(element, Dim | Ratio)


def on_dims(node: Node, operands: list[Array]) -> Any:
    """Computes on arrays that hold dims. None stands for whatever no dim expression gives."""
    if isinstance(node.op, ops.Elementwise):
        each = np.frompyfunc(lambda *xs: _element(node, list(xs)), len(operands), 1)
        with np.errstate(all="ignore"):
            return each(*(x.astype(object) for x in operands))
    if isinstance(node.op, ops.Reduction) and dtypes.is_integer(node.dtype):
        axes, scalar = node.attrs["axes"], ops.filled(TensorSpec((), node.dtype), 0)
        step = node.op.combine(scalar, scalar)
        rows = np.moveaxis(operands[0], axes, range(-len(axes), 0)).reshape(node.spec.size, -1)
        totals = [reduce(lambda a, b: _element(step, [a, b]), row) for row in rows]
        return np.array(totals, object).reshape([*map(int, node.shape)])
    moves = node.op.kind in (Kind.VIEW, Kind.ASSEMBLY, Kind.GATHER) or node.op is ops.scatter_set
    if moves and node.op.evaluator:
        data = {Kind.GATHER: 1, Kind.SCATTER: 2}.get(node.op.kind, len(operands))
        if all(index.dtype != object for index in operands[data:]):
            moved = [x.astype(object) for x in operands[:data]]
            return node.op.evaluator(*moved, *operands[data:], **node.attrs)
    return None


def _element(node: Node, elements: list[Any]) -> Any:
    if any(x is None for x in elements):
        return None
    if not any(map(_is_symbolic, elements)):
        arrays = [np.array(x, y.dtype) for x, y in zip(elements, node.operands, strict=True)]
        return evaluate(node, arrays, {}).item()
    result = dim_arithmetic.applied(node, [int(x) if type(x) is bool else x for x in elements])
    if isinstance(result, Ratio) and isinstance(result.top, int):
        return result.top / result.bottom
    size = result.top if isinstance(result, Ratio) else result
    if size is None or len(str(size)) > MAX_DIM_TEXT:
        return None
    return result if all(abs(factor) < 2**63 for factor in dims.terms(size).values()) else None


def _concrete(value: Array, node: Node) -> Array | None:
    """Converts `value` back to numbers, if no dim is left in it."""
    if any(x is None for x in value.flat):
        return None
    return value if any(map(_is_symbolic, value.flat)) else value.astype(node.dtype)
