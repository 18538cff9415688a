"""Random integers, coin flips, choices and orders, made of the same bits as the other draws."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from graphcore.errors import DTypeError, ShapeError, UsageError
from graphcore.ir import Dim, Node, Shape, Size, TensorSpec, dtypes, ops
from graphcore.ir.dtypes import FLOAT64, INT64, UINT64
from graphcore.language.functions import draws
from graphcore.language.functions.arguments import count_of, number, one_axis, size_of
from graphcore.language.functions.operands import Operand, node_of, own_node, size_filled, stretched
from graphcore.language.functions.reductions import argmax
from graphcore.language.tensor import Tensor

if TYPE_CHECKING:
    from graphcore.language.graph import Graph

_LOW_HALF = 2**32 - 1


def randint(graph: Graph, low: Any, high: Any, spec: TensorSpec) -> Node:
    """Scales a random fraction that has 32 bits more than the range, so that no bias shows."""
    op = "randint"
    if not dtypes.is_integer(spec.dtype):
        raise DTypeError(f"{op}: draws integers, not {spec.dtype}")
    low, high = size_of(op, "low", low), size_of(op, "high", high)
    span, (least, most) = high - low, dtypes.extremes(spec.dtype)
    empty = f"{op}: there is no integer from {low} to below {high}"
    too_wide = f"{op}: the integers from {low} to below {high} do not fit in {spec.dtype}"
    if isinstance(span, int) and span < 1:
        raise UsageError(empty)
    if (isinstance(low, int) and low < least) or (isinstance(high, int) and high - 1 > most):
        raise UsageError(too_wide)

    key = draws.new_key(graph, op, spec.shape)
    if isinstance(span, Dim):
        key = ops.requiring(key, 1, span, empty)
    if isinstance(low, Dim) and least > -(2**63):
        key = ops.requiring(key, int(least), low, too_wide)
    if isinstance(high, Dim) and spec.dtype.itemsize < 8:
        key = ops.requiring(key, high, int(most) + 1, too_wide)
    key, position = draws.spread(key, spec.shape)
    offset = bits = ops.threefry(key, position)
    if span != 2**64:
        scale = _unsigned(span, spec.shape)
        offset = _high_product(bits, scale)
        if not (isinstance(span, int) and span <= 2**32):
            lower = _high_product(ops.threefry(key, ops.not_(position)), scale)
            offset = offset + ops.cast(bits * scale + lower < lower, dtype=UINT64)  # The carry.
    return ops.converted(offset + _unsigned(low, spec.shape), spec.dtype)


def _unsigned(size: Size, shape: Shape) -> Node:
    """Returns `size` everywhere, modulo 2^64."""
    if isinstance(size, int):
        return ops.filled(TensorSpec(shape, UINT64), size % 2**64)
    return size_filled(shape, size, UINT64)


def _high_product(a: Node, b: Node) -> Node:
    """Returns the upper 64 bits of a product, from the products of its factors' halves."""
    (a_low, a_high), (b_low, b_high) = ((x & _LOW_HALF, ops.shift_right(x, 32)) for x in (a, b))
    middle = a_high * b_low + ops.shift_right(a_low * b_low, 32)
    other = a_low * b_high + (middle & _LOW_HALF)
    return a_high * b_high + ops.shift_right(middle, 32) + ops.shift_right(other, 32)


def bernoulli(graph: Graph, p: Operand, shape: Any) -> Node:
    """Compares in float64, since float32's draws would make no chance smaller than 2^-24."""
    op = "bernoulli"
    if isinstance(p, int | float):
        number(op, "p", p, 0, 1)
    chance = ops.converted(node_of(graph, p, op, FLOAT64), FLOAT64)
    spec = chance.spec if shape is None else TensorSpec(shape, FLOAT64)
    chance = stretched(op, chance, spec.shape)
    return draws.uniform(graph, op, spec) < chance


def categorical(graph: Graph, logits: Operand, shape: Any, axis: Any) -> Tensor:
    """Takes the greatest logit once each has Gumbel noise added."""
    op = "categorical"
    scores = node_of(graph, logits, op, FLOAT64)
    if not dtypes.is_float(scores.dtype):
        raise DTypeError(f"{op}: the logits must be floats, not {scores.spec}")
    axis = one_axis(op, scores, axis)
    scores = ops.permuted(scores, (*(at for at in range(scores.ndim) if at != axis), axis))
    *rows, classes = scores.shape
    if classes == 0:
        raise ShapeError(f"{op}: there are no classes to draw from")
    message = f"{op}: a logit is NaN"
    holds = ops.check(ops.equal(scores, scores), error="FloatingPointError", message=message)
    scores = ops.where(holds, scores, 0)
    spec = TensorSpec((*(rows if shape is None else TensorSpec(shape).shape), classes), FLOAT64)
    scores = stretched(op, ops.converted(scores, FLOAT64), spec.shape)
    noisy = scores - ops.log(-ops.log(draws.uniform(graph, op, spec)))
    return argmax(graph.core.wrap(noisy), -1)


def permutation(graph: Graph, x: Any, axis: Any) -> Node:
    """Sorts random keys. They never tie, as a draw's bits are a bijection of the position."""
    op = "permutation"
    if not isinstance(x, Tensor):
        order = _random_order(graph, count_of(op, "x, unless it is a tensor,", x))
        one_axis(op, order, axis)
        return order
    node = own_node(graph, x, op)
    axis = one_axis(op, node, axis)
    rows = ops.gather(node, _random_order(graph, node.shape[axis]), axes=(axis,))
    return ops.permuted(rows, (*range(1, axis + 1), 0, *range(axis + 1, node.ndim)))


def _random_order(graph: Graph, count: Size) -> Node:
    bits = ops.threefry(*draws.spread(draws.new_key(graph, "permutation", (count,)), (count,)))
    return ops.argsort(ops.cast(bits, dtype=INT64), axis=0, descending=False, count=count)
