"""The composites of neural networks: smooth activations, normalisation and pooling."""

from __future__ import annotations

import math
from typing import NamedTuple

from graphcore.ir import dims, dtypes
from graphcore.ir.dtypes import INT32, INT64
from graphcore.ir.node import Node
from graphcore.ir.op import Composite
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops.composites import rounded_once, sigmoid
from graphcore.ir.ops.movement import broadcasted, reshaped
from graphcore.ir.ops.reductions import attains, max_, min_, spread, sum_
from graphcore.ir.ops.sources import dim, iota
from graphcore.ir.spec import Axes

_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR
_GELU_FLAT = 40
"""Past this the gate's slope is 0 even in float64, while powers of `x` could still overflow."""


def _gelu_gate(x: Node, tanh: bool) -> Node:
    if tanh:  # (1 + tanh(u)) / 2 is sigmoid(2 * u), which keeps its precision in the lower tail.
        return sigmoid(x * (x * x * _GELU_CUBIC + _GELU_LINEAR))
    return (e.erf(x * math.sqrt(0.5)) + 1) * 0.5


@Composite
@rounded_once
def gelu(x: Node, *, tanh: bool) -> Node:
    return x * _gelu_gate(x, tanh)


@gelu.derivative
@rounded_once
def _(g: Node, y: Node, x: Node, *, tanh: bool) -> Node:
    x = e.minimum(e.maximum(x, -_GELU_FLAT), _GELU_FLAT)
    gate = _gelu_gate(x, tanh)
    if tanh:
        slope = gate * (1 - gate) * (x * x * (3 * _GELU_CUBIC) + _GELU_LINEAR)
    else:
        slope = e.exp(x * x * -0.5) * (1 / math.sqrt(math.tau))
    return g * (gate + x * slope)


@Composite
@rounded_once
def silu(x: Node) -> Node:
    return x * sigmoid(x)


@silu.derivative
@rounded_once
def _(g: Node, y: Node, x: Node) -> Node:
    gate = sigmoid(x)
    return g * (gate * (1 + x * (1 - gate)))


@Composite
@rounded_once
def elu(x: Node, *, alpha: float) -> Node:
    return e.where(x > 0, x, e.expm1(x) * alpha)


@elu.derivative
@rounded_once
def _(g: Node, y: Node, x: Node, *, alpha: float) -> Node:
    """Gives the slope, with its unused branch kept finite, so that it differentiates again."""
    return e.where(x > 0, g, g * (e.exp(e.where(x > 0, 0, x)) * alpha))


def averaged(x: Node, axes: Axes) -> Node:
    """The mean of floats over the sorted `axes`."""
    return divided(sum_(x, axes=axes), dims.product(x.shape[axis] for axis in axes))


def divided(x: Node, count: dims.Size) -> Node:
    if isinstance(count, int):
        return x / count
    return x / broadcasted(e.cast(dim(size=count), dtype=x.dtype), x.shape)


class Moments(NamedTuple):
    mean: Node
    deviations: Node
    """Each element less the mean."""
    squares: Node
    """The sum of the deviations' squares."""


def moments(x: Node, axes: Axes) -> Moments:
    """The mean and the deviations from it over the sorted `axes`, in two passes.

    A mean that is large beside the deviations rounds by a good part of one. The second pass
    finds that error, as the mean of what is left, and takes it out of each result.
    """
    mean = averaged(x, axes)
    rough = x - spread(mean, x, axes)
    total = sum_(rough, axes=axes)
    error = divided(total, dims.product(x.shape[axis] for axis in axes))
    excess = total * error  # If it overflows then so does the sum, which must not become NaN.
    squares = sum_(rough * rough, axes=axes) - e.where(excess < math.inf, excess, 0)
    return Moments(mean, rough - spread(error, x, axes), e.where(squares < 0, 0, squares))


def _centred_and_scale(x: Node, axes: Axes, eps: float) -> tuple[Node, Node]:
    _, deviations, squares = moments(x, axes)
    variance = divided(squares, dims.product(x.shape[axis] for axis in axes))
    return deviations, spread(1 / e.sqrt(variance + eps), x, axes)


@Composite
@rounded_once
def standardize(x: Node, *, axes: Axes, eps: float) -> Node:
    """`x` with a mean of 0 and a variance of 1 over `axes`."""
    centred, scale = _centred_and_scale(x, axes, eps)
    return centred * scale


@standardize.derivative
@rounded_once
def _(g: Node, y: Node, x: Node, *, axes: Axes, eps: float) -> Node:
    _, scale = _centred_and_scale(x, axes, eps)
    return scale * (
        g - spread(averaged(g, axes), x, axes) - y * spread(averaged(g * y, axes), x, axes)
    )


@Composite
def first_max(x: Node, *inside: Node, axes: Axes) -> Node:
    """The maximum over `axes`, of the elements `inside` if a mask is given.

    Of tied elements, the first alone gets the gradient, as in PyTorch's pooling.
    """
    for mask in inside:
        x = e.where(mask, x, dtypes.extremes(x.dtype)[0])
    return max_(x, axes=axes)


@first_max.derivative
def _(g: Node, y: Node, x: Node, *inside: Node, axes: Axes) -> Node:
    window = tuple(size if axis in axes else 1 for axis, size in enumerate(x.shape))
    count = dims.product(window)
    dtype = INT32 if isinstance(count, int) and count < 2**31 else INT64  # Narrower is faster.
    at = broadcasted(reshaped(e.converted(iota(shape=(count,), axis=0), dtype), window), x.shape)
    winners = attains(x, spread(y, x, axes))
    for mask in inside:
        winners = winners & mask
    first = min_(e.where(winners, at, dtypes.extremes(dtype)[1]), axes=axes)
    return e.where(e.equal(at, spread(first, x, axes)), spread(g, x, axes), 0)
