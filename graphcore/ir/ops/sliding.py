"""Sliding windows over the trailing axes, and their adjoint: what convolution and pooling are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from graphcore.errors import ShapeError
from graphcore.ir import dims
from graphcore.ir.constraints import Constraint, valid_shape
from graphcore.ir.dtypes import Array
from graphcore.ir.op import Kind, primitive
from graphcore.ir.ops.elementwise import NUMBERS, check_dtype
from graphcore.ir.ops.reductions import widened
from graphcore.ir.ops.views import Index, view
from graphcore.ir.spec import Shape, TensorSpec, format_shape

Steps = tuple[int, ...]


@view()
def windows(x: TensorSpec, *, sizes: Shape, steps: Steps, dilations: Steps) -> TensorSpec:
    """`y[..., *i, *k] = x[..., *(i * steps + k * dilations)]`, for each window that fits."""
    lead = x.ndim - len(sizes)
    counts = (
        (length - (size - 1) * dilation - 1) // step + 1
        for length, size, step, dilation in zip(
            x.shape[lead:], sizes, steps, dilations, strict=True
        )
    )
    return TensorSpec((*x.shape[:lead], *counts, *sizes), x.dtype)


@windows.requires
def _(x: TensorSpec, *, sizes: Shape, steps: Steps, dilations: Steps) -> Iterator[Constraint]:
    if not 0 < len(sizes) == len(steps) == len(dilations) <= x.ndim or min(steps + dilations) < 1:
        raise ShapeError(
            f"windows: needs a size, and a positive step and dilation, for axes of {x}"
        )
    complaint = f"windows: a window of {format_shape(sizes)} does not fit in {x}"
    for length, size, dilation in zip(x.shape[-len(sizes) :], sizes, dilations, strict=True):
        yield Constraint(1, "<=", size, complaint)
        yield Constraint((size - 1) * dilation + 1, "<=", length, complaint)


@windows.index_map
def _(index: Index, x: Shape, *, sizes: Shape, steps: Steps, dilations: Steps) -> Index:
    lead = len(x) - len(sizes)
    taps = zip(index[lead : len(x)], steps, index[len(x) :], dilations, strict=True)
    return *index[:lead], *(i * step + k * dilation for i, step, k, dilation in taps)


windows.repeats = lambda x, sizes, steps, dilations: (
    not all(dims.is_nonnegative(step - size) for size, step in zip(sizes, steps, strict=True))
)


def _taps(counts: Sequence[int], tap: Sequence[int], steps: Steps, dilations: Steps) -> Any:
    """The slices that take element `tap` of every window."""
    axes = zip(counts, tap, steps, dilations, strict=True)
    return ..., *(slice(k * d, k * d + (n - 1) * step + 1, step) for n, k, step, d in axes)


@windows.evaluation
def _(x: Array, *, sizes: Steps, steps: Steps, dilations: Steps) -> Array:
    spans = tuple(
        (size - 1) * dilation + 1 for size, dilation in zip(sizes, dilations, strict=True)
    )
    lead = (1,) * (x.ndim - len(sizes))
    every = np.lib.stride_tricks.sliding_window_view(x, spans, tuple(range(len(lead), x.ndim)))
    return every[tuple(slice(None, None, step) for step in lead + steps + dilations)]


@primitive(Kind.CONTRACTION)
def overlap_add(x: TensorSpec, *, steps: Steps, dilations: Steps, shape: Shape) -> TensorSpec:
    """Adds each element of some `windows` back to the place that it was taken from."""
    check_dtype("overlap_add", x, NUMBERS)
    result = TensorSpec(shape, x.dtype)
    sizes = x.shape[len(shape) :]
    if windows.infer([result], {"sizes": sizes, "steps": steps, "dilations": dilations})[0] != x:
        raise ShapeError(f"overlap_add: {x} are not the windows of {result}")
    return result


overlap_add.requires(lambda x, steps, dilations, shape: valid_shape("overlap_add", shape))


@overlap_add.evaluation
def _(x: Array, *, steps: Steps, dilations: Steps, shape: Steps) -> Array:
    x = widened(x)
    result = np.zeros(shape, x.dtype)
    counts = x.shape[len(shape) - len(steps) : len(shape)]
    for tap in np.ndindex(x.shape[len(shape) :]):
        result[_taps(counts, tap, steps, dilations)] += x[..., *tap]
    return result


windows.derivative(lambda g, y, x, sizes, **spacing: overlap_add(g, shape=x.shape, **spacing))
overlap_add.derivative(
    lambda g, y, x, shape, **spacing: windows(g, sizes=x.shape[y.ndim :], **spacing)
)
