"""Turns a function's operands into nodes: one graph, one dtype and one shape."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Dim, Literal, Node, Shape, Size, TensorSpec, dtypes, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, INT64, DType
from graphcore.ir.spec import format_shape
from graphcore.language import arrays
from graphcore.language.functions import weak_types
from graphcore.language.tensor import Tensor
from graphcore.runtime.cells import current_run

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

Operand: TypeAlias = Any
"""A tensor, a NumPy array, a list, a number or a dim."""


def graph_of(op: str, operands: Iterable[Operand]) -> Graph:
    """The graph of the first tensor among `operands`."""
    kinds = []
    for operand in operands:
        if isinstance(operand, Tensor):
            return operand.graph
        kinds.append(type(operand).__name__)
    found = f", not {' or '.join(dict.fromkeys(kinds))}" if kinds else ""
    raise DTypeError(f"{op}: needs a tensor{found}; `g.constant` makes one of an array or a dim")


def own_node(graph: Graph, tensor: Tensor, op: str) -> Node:
    """The node of a tensor that has to belong to `graph`."""
    if not isinstance(tensor, Tensor):
        raise DTypeError(f"{op}: needs a tensor, not {type(tensor).__name__}")
    if tensor.graph is not graph:
        hint = (
            "; if the graph's cell has run again, then this tensor, or the model or the optimizer "
            "that holds it, is left over from the earlier run, so run its cell again too"
        )
        raise UsageError(f"{op}: {tensor} belongs to another graph{hint if current_run() else ''}")
    return tensor.node


def unwrap(op: str, tensor: Tensor) -> Node:
    return own_node(graph_of(op, [tensor]), tensor, op)


def _is_weak(operand: Operand) -> bool:
    """Whether it is a scalar, a list or a dim, which takes the dtype of a tensor that it meets."""
    return not (isinstance(operand, Tensor) or getattr(operand, "ndim", 0) > 0)


def _own_dtype(op: str, operand: Operand) -> DType:
    if isinstance(operand, Tensor):
        return operand.dtype
    if isinstance(operand, Dim) or type(operand) is int:
        return INT64
    return arrays.read_array(operand, f"{op}: an operand").dtype


def result_dtype(op: str, operands: Sequence[Operand]) -> DType:
    """The dtype that `operands` promote to."""
    weak = [dtypes.rank(_own_dtype(op, x)) for x in operands if _is_weak(x)]
    strong = [_own_dtype(op, x) for x in operands if not _is_weak(x)]
    if strong and dtypes.rank(dtype := dtypes.promote(*strong)) >= max(weak, default=0):
        return dtype
    floats = next((x.graph.dtype for x in operands if isinstance(x, Tensor)), FLOAT32)
    return arrays.default_dtype(max(weak), floats)


def floating(dtype: DType) -> DType:
    return dtype if dtypes.is_float(dtype) else FLOAT32


def node_of(graph: Graph, operand: Operand, op: str, like: DType) -> Node:
    """`operand` as a node. A scalar, a list or a dim takes the dtype `like`."""
    if isinstance(operand, Tensor):
        node = own_node(graph, operand, op)
        widens = like == FLOAT64 and node.dtype == FLOAT32 and weak_types.weakness(operand)
        if node.op is ops.full and not node.ndim:
            # Functions fold a plain number away, but `grad` and `substitute` must find a tensor.
            node = ops.copy(node)
        return weak_types.promoted(node) if widens else node
    if isinstance(operand, Dim):
        return ops.converted(ops.dim(size=operand), like)
    if type(operand) is int and dtypes.is_float(like):
        operand = float(operand)
    elif type(operand) is int and not -(2**63) <= operand < 2**64:
        raise UsageError(f"{op}: an operand holds {operand}, which does not fit in {like}")
    what = f"{op}: an operand"
    if not _is_weak(operand):
        value = Literal(arrays.read_array(operand, what))
    elif dtypes.is_float(like):  # In a formula, a number rounds as a result would.
        exact = arrays.read_array(operand, what)
        value = weak_types.literal(dtypes.convert(exact, like), exact)
    else:
        value = Literal(arrays.fit(operand, like, what))
    return fixed(value)


def fixed(value: Literal) -> Node:
    """The node of a constant."""
    return ops.constant(value=value) if value.spec.ndim else ops.full(value=value, shape=())


def size_filled(shape: Shape, size: Size, dtype: DType = INT64) -> Node:
    """A node with the value of `size` everywhere."""
    if isinstance(size, int):
        return ops.converted(ops.filled(TensorSpec(shape, INT64), size), dtype)
    return ops.broadcasted(ops.converted(ops.dim(size=size), dtype), shape)


def promoted(op: str, operands: Sequence[Operand], dtype: DType | None = None) -> list[Node]:
    """`operands` as nodes of one graph, in `dtype` or else in the one that they promote to."""
    graph = graph_of(op, operands)
    dtype = result_dtype(op, operands) if dtype is None else dtype
    return [ops.converted(node_of(graph, x, op, dtype), dtype) for x in operands]


def common_size(sizes: Iterable[Size]) -> Size | None:
    """The one size that all have to equal, an integer if any is. None if integers differ."""
    sizes = list(sizes)
    fixed = {size for size in sizes if isinstance(size, int)}
    return None if len(fixed) > 1 else next(iter(fixed), sizes[0])


def may_match(a: Shape, b: Shape) -> bool:
    """Whether two shapes are equal, or may be at some values of their dims."""
    return len(a) == len(b) and None not in map(common_size, zip(a, b, strict=True))


def broadcast_shapes(shapes: Sequence[Shape]) -> Shape | None:
    """NumPy's broadcasting, in which only the integer 1 stretches. None if there is none."""
    result = []
    for axis in range(-max(map(len, shapes)), 0):
        sizes = [shape[axis] for shape in shapes if len(shape) >= -axis and shape[axis] != 1]
        if (size := common_size(sizes or [1])) is None:
            return None
        result.append(size)
    return tuple(result)


def stretched(op: str, node: Node, shape: Shape) -> Node:
    """`node` broadcast to `shape`. Sizes that may differ are checked at each call."""
    if node.shape == shape:
        return node
    if node.op is ops.full and not node.ndim:
        return ops.full(value=node.attrs["value"], shape=shape)
    if node.ndim <= len(shape):
        pairs = list(zip(node.shape, shape[len(shape) - node.ndim :], strict=True))
        if all(has == 1 or common_size([has, needs]) is not None for has, needs in pairs):
            own = tuple(1 if has == 1 else needs for has, needs in pairs)
            return ops.broadcasted(ops.conformed(node, own, op), shape)
    raise ShapeError(f"{op}: cannot broadcast {node.spec} to {format_shape(shape)}")


def broadcast(op: str, nodes: Sequence[Node]) -> list[Node]:
    """`nodes` broadcast against each other."""
    shape = broadcast_shapes([node.shape for node in nodes])
    if shape is None:
        specs = " with ".join(str(node.spec) for node in nodes if node.ndim)
        raise ShapeError(f"{op}: cannot broadcast {specs}")
    return [stretched(op, node, shape) for node in nodes]
