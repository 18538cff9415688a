"""Convolution and its adjoint, with no padding, as contractions of sliding windows."""

from __future__ import annotations

from typing import NamedTuple

from graphcore.ir.dims import Size
from graphcore.ir.node import Node
from graphcore.ir.op import Composite, Cotangents
from graphcore.ir.ops import elementwise as e
from graphcore.ir.ops.contraction import contracted
from graphcore.ir.ops.movement import broadcasted, flipped, pad, reshaped
from graphcore.ir.ops.sliding import Steps, overlap_add, windows
from graphcore.ir.spec import Shape


class _Labels(NamedTuple):
    """A convolution's subscripts: n is the batch, g a group, and c and o a channel in and out."""

    patches: str
    weight: str
    result: str


def _labels(x: Node, weight: Node, rank: int) -> _Labels:
    group, places, taps = "g" * (weight.ndim - rank - 2), "xyz"[:rank], "ijk"[:rank]
    lead = "n" * (x.ndim - rank - 1 - len(group)) + group
    return _Labels(f"{lead}c{places}{taps}", f"{group}oc{taps}", f"{lead}o{places}")


@Composite
def convolve(x: Node, weight: Node, *, steps: Steps, dilations: Steps) -> Node:
    """Slides `weight`, `([groups,] out, in, *taps)`, over `x`, `([batch,] [groups,] in, *size)`."""
    labels = _labels(x, weight, len(steps))
    patches = windows(x, sizes=weight.shape[-len(steps) :], steps=steps, dilations=dilations)
    return contracted(patches, labels.patches, weight, labels.weight, labels.result)


@convolve.derivative
def _(g: Node, y: Node, x: Node, weight: Node, *, steps: Steps, dilations: Steps) -> Cotangents:
    labels = _labels(x, weight, len(steps))
    patches = windows(x, sizes=weight.shape[-len(steps) :], steps=steps, dilations=dilations)
    return (
        deconvolved(g, weight, steps, dilations, x.shape[-len(steps) :]),
        contracted(g, labels.result, patches, labels.patches, labels.weight),
    )


def deconvolved(y: Node, weight: Node, steps: Steps, dilations: Steps, sizes: Shape) -> Node:
    """The adjoint of `convolve`, for an input of these spatial `sizes`.

    At a stride of 1 it is itself a convolution, so that no patch has to be stored.
    """
    rank, labels = len(steps), _labels(y, weight, len(steps))
    taps = weight.shape[-rank:]
    if max(steps) > 1:
        wide, weight = e.upcast(y), e.upcast(weight)
        if weight.shape[-rank - 2] == 1:  # With nothing to sum, no patch has to be stored.
            patches = _outer(wide, weight, rank)
        else:
            patches = contracted(wide, labels.result, weight, labels.weight, labels.patches)
        shape = *patches.shape[: -2 * rank], *sizes
        sums = overlap_add(patches, steps=steps, dilations=dilations, shape=shape)
        return e.converted(sums, y.dtype)
    margins: list[Size] = [0] * (y.ndim - rank)
    margins += [(n - 1) * gap for n, gap in zip(taps, dilations, strict=True)]
    if any(margin != 0 for margin in margins):
        shape = tuple(size + 2 * margin for size, margin in zip(y.shape, margins, strict=True))
        y = pad(y, starts=tuple(margins), steps=(1,) * y.ndim, shape=shape)
    for axis in range(weight.ndim - rank, weight.ndim):
        weight = flipped(weight, axis)
    patches = windows(y, sizes=taps, steps=steps, dilations=dilations)
    swapped = labels.weight.replace("oc", "co")
    return contracted(patches, labels.patches, weight, swapped, labels.result)


def _outer(y: Node, weight: Node, rank: int) -> Node:
    """Multiplies each element of a lone channel by all the channels and taps of its filter."""
    ones, (channels, *taps) = (1,) * rank, weight.shape[-rank - 1 :]
    shape = *y.shape[: -rank - 1], channels, *y.shape[-rank:], *taps
    filters = reshaped(weight, (*weight.shape[: -rank - 2], channels, *ones, *taps))
    return broadcasted(reshaped(y, (*y.shape, *ones)), shape) * broadcasted(filters, shape)
