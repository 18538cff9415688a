"""Rounds weights and activations to small integers with scales, as nodes of the graph."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphcore.errors import UsageError
from graphcore.ir import Literal, Node, dims, ops
from graphcore.ir.dtypes import BFLOAT16, FLOAT32, INT8, UINT8
from graphcore.ir.op import evaluate_constants
from graphcore.ir.spec import Axes
from graphcore.source import attributed_to

LEVELS = 127
"""The largest integer of 8 bits. -128 goes unused, so that rounding favours neither sign."""

GROUP = 32
"""The 4-bit weights that share a scale."""
ZERO = 8
"""The four bits that stand for 0."""

BLOCKS = {4: GROUP, 8: 64}
"""The activations that share a scale, by the bits of the weights. A scale for a whole row would let
one outlier swamp it, and cost a small language model 4% of its perplexity."""

REACHES = 6.5, 7.0, 7.4, 7.7, 8.0, 8.3, 8.6, 9.0
"""How many steps below 0 a group's extreme weight may be put. The best of them is kept."""

LEAST_IMPORTANCE = 0.25
"""In that fit a weight counts for this, plus its share of the extreme: large ones matter more."""


class Scheme(NamedTuple):
    bits: int = 8
    activations: str | None = None

    @classmethod
    def checked(cls, caller: str, bits: object, activations: object) -> Scheme:
        if not isinstance(bits, int | np.integer) or bits not in (4, 8):
            raise UsageError(f"{caller}: bits must be 4 or 8, not {bits!r}")
        if not isinstance(activations, str | None) or activations not in (None, "int8", "bfloat16"):
            raise UsageError(
                f'{caller}: activations must be "int8" or "bfloat16", not {activations!r}'
            )
        return cls(int(bits), activations)


class Weight(NamedTuple):
    node: Node
    axes: Axes
    """Those along which the numbers share a scale: all of them, or with 4 bits, a group."""
    bits: int = 8


class Rounded(NamedTuple):
    """With 4 bits, they are `[row, group, byte]` and `[row, group]`."""

    integers: Node
    scales: Node


def round_weight(weight: Weight) -> Rounded:
    """Rounds it. What is not finite gets zeros and a scale that is not, and so gives NaN."""
    with attributed_to(weight.node.source):
        rounded = (_to_bytes if weight.bits == 8 else _to_nibbles)(weight)
        if weight.node.op is not ops.constant:
            return rounded
        # So that the program, and a file of it, hold the integers alone, however many they are.
        return Rounded(*(ops.constant(value=Literal(x)) for x in evaluate_constants(*rounded)))


def as_rows(x: Node, axes: Axes) -> Node:
    """Returns a matrix whose rows go along `axes`."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    shape = (dims.product(x.shape[axis] for axis in own) for own in (kept, axes))
    return ops.reshaped(ops.permuted(x, [*kept, *axes]), tuple(shape))


def in_blocks(x: Node, size: int) -> Node:
    """Splits the last axis into blocks, with zeros to fill up the last."""
    count = dims.ceil_divide(x.shape[-1], size)
    return ops.reshaped(ops.padded(x, x.ndim - 1, 0, count * size), (*x.shape[:-1], count, size))


def round_blocks(x: Node) -> Rounded:
    """Rounds activations to the bytes of a `block_product`, with a scale along the last axis.

    A block's lone infinity becomes its scale. With several, their products might not cancel as
    they should, so the scale is NaN.
    """
    sizes, last = ops.abs_(x), (x.ndim - 1,)
    infinities = ops.sum_(ops.converted(ops.equal(sizes, math.inf), FLOAT32), axes=last)
    peaks = ops.where(infinities > 1, math.nan, ops.max_(sizes, axes=last))
    shares = ops.where(sizes < math.inf, x / ops.spread(peaks, x, last), ops.sign(x))
    steps = ops.rint(_without_nan(shares) * LEVELS) + 128
    return Rounded(ops.converted(steps, UINT8), peaks / LEVELS)


def _without_nan(x: Node) -> Node:
    return ops.where(ops.equal(x, x), x, 0)


def _to_bytes(weight: Weight) -> Rounded:
    wide = ops.upcast(weight.node)
    maxima = ops.max_(ops.abs_(wide), axes=weight.axes)
    shares = _without_nan(wide / ops.spread(maxima, wide, weight.axes))
    return Rounded(ops.converted(ops.rint(shares * LEVELS), INT8), maxima / LEVELS)


def _to_nibbles(weight: Weight) -> Rounded:
    groups = in_blocks(ops.converted(as_rows(weight.node, weight.axes), FLOAT32), GROUP)
    scales = ops.converted(_best_scales(groups), BFLOAT16)  # It has float32's range.
    steps = _steps(groups / ops.spread(ops.converted(scales, FLOAT32), groups, (2,))) + ZERO
    low, high = (ops.sliced(steps, 2, start, GROUP // 2) for start in (0, GROUP // 2))
    return Rounded(ops.converted(low + high * 16, UINT8), scales)


def _steps(x: Node) -> Node:
    return ops.minimum(ops.maximum(ops.rint(_without_nan(x)), -ZERO), ZERO - 1)


def _best_scales(groups: Node) -> Node:
    """Fits a scale to each way of rounding a group, by least squares, and takes the closest."""
    most, least = ops.max_(groups, axes=(2,)), ops.min_(groups, axes=(2,))
    extremes = ops.where(-least < most, most, least)
    shares = _without_nan(groups / ops.spread(extremes, groups, (2,)))
    shape = *extremes.shape, len(REACHES), GROUP
    shares = ops.broadcasted(ops.reshaped(shares, (*extremes.shape, 1, GROUP)), shape)
    reaches = ops.constant(value=Literal(np.array(REACHES, FLOAT32)[:, None]))
    steps = _steps(shares * ops.broadcasted(-reaches, shape))
    weighted = steps * (ops.abs_(shares) + LEAST_IMPORTANCE)
    along, norms = (ops.sum_(weighted * each, axes=(3,)) for each in (shares, steps))
    fitted = along / ops.maximum(norms, 1)
    merits = fitted * along
    is_best = ops.equal(merits, ops.spread(ops.max_(merits, axes=(2,)), merits, (2,)))
    scales = ops.max_(ops.where(is_best, fitted, -math.inf), axes=(2,)) * extremes
    return ops.where(ops.abs_(extremes) < math.inf, scales, math.nan)
