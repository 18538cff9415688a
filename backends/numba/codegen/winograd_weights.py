"""Transforms a convolution's weights for Winograd's algorithm, and finds the masked ones.

The algorithm multiplies each input of a window by every tap, and counts on the wrong products to
cancel. What rounding leaves of them would leak through a tap that is 0, and swamp one that is tiny.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from graphcore.backends.numba.codegen.microkernel import choose_tile
from graphcore.backends.numba.codegen.winograd import POINTS, TAPS, Convolution, transform_2d
from graphcore.backends.numba.llvm.target import Target
from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.substitution import substituted
from graphcore.ir import Size, TensorSpec, dims, ops
from graphcore.ir.dims import Axis, Unknown
from graphcore.ir.dtypes import BOOL, FLOAT32

MAX_TAP_RATIO = 2.0**20
"""Of a filter's largest tap to its smallest. About one dense filter in 100,000 passes it."""

MAX_PANEL_RATIO = 2.0**8
"""Of their sums over a panel's filters, which finds soft masks. Dense filters give about 14."""


def weight_transform(
    convolution: Convolution, target: Target
) -> tuple[kir.Kernel, kir.Panels, kir.Buffer]:
    """Returns the kernel that writes `G w G^T`, and its two results.

    The first is `[group, panel, point, channel, column]`. The second, `[group, panel, channel]`,
    flags the filters that have to be applied directly, for which the first holds zeros.
    """
    product, channel = convolution.product, convolution.channel
    width = choose_tile(product, target).width
    columns = product.columns[0].extent
    panel, lane = Axis("panel", dims.ceil_divide(columns, width)), Axis("lane", width)
    rows = *product.batch, panel
    counts, place = [axis.extent for axis in rows], tuple(axis.dim for axis in rows)
    panels = kir.Panels(TensorSpec((*counts, POINTS, channel.extent, width), FLOAT32))
    flags = kir.Buffer(TensorSpec((*counts, channel.extent), BOOL))
    kept = kir.Buffer(TensorSpec((TAPS, width), FLOAT32), local=True)

    column = panel.dim * width + lane.dim
    if columns % width != 0:
        column = dims.minimum(column, columns - 1)  # The last filter fills up its panel.
    taps = [_weight(convolution, column, tap) for tap in range(TAPS)]
    reductions, is_direct = _find_masked(taps)
    keep = tuple(e.store(kept, (at, lane.dim), tap) for at, tap in enumerate(taps))

    zero = e.constant(FLOAT32, 0)
    left = [e.apply(ops.where, is_direct, zero, e.load(kept, (at, lane.dim))) for at in range(TAPS)]
    points = tuple(
        e.store(panels, (*place, at, channel.dim, lane.dim), point)
        for at, point in enumerate(transform_2d(_filter_transform, [left[:3], left[3:6], left[6:]]))
    )
    body = (
        kir.Loop((lane,), reductions, keep),
        kir.Loop((lane,), (), points),
        e.store(flags, (*place, channel.dim), is_direct),
    )
    return kir.Kernel((*rows, channel), body, ("pack",)), panels, flags


def _weight(convolution: Convolution, column: Size, tap: int) -> kir.Value:
    product, (down, across) = convolution.product, convolution.taps
    holder = kir.Kernel((), (kir.Store(kir.Buffer(TensorSpec((), FLOAT32)), 0, product.right),), ())
    place: dict[Unknown, Size] = {product.columns[0]: column, down: tap // 3, across: tap % 3}
    return substituted(holder, place, {}).stores[0].value


def _find_masked(taps: Sequence[kir.Value]) -> tuple[tuple[kir.Reduce, ...], kir.Value]:
    """Returns reductions over a panel's filters, and from those, whether some taps are too small.

    A filter of nothing but zeros is not masked: its transform is zeros too.
    """
    sizes = [e.apply(ops.abs_, tap) for tap in taps]
    # Each step is one instruction. `ops.minimum` takes more, for NaNs that do not matter here.
    least = reduce(lambda a, b: e.apply(ops.where, e.apply(ops.less, a, b), a, b), sizes)
    most = reduce(lambda a, b: e.apply(ops.where, e.apply(ops.less, b, a), a, b), sizes)

    def exceeds(large: kir.Value, small: kir.Value, ratio: float) -> kir.Value:
        return e.apply(ops.less, e.apply(ops.mul, small, e.constant(FLOAT32, ratio)), large)

    some = kir.Reduce(BOOL, ops.or_, False, operands=(exceeds(most, least, MAX_TAP_RATIO),))
    large, small = (kir.Reduce(FLOAT32, ops.add, 0, operands=(x,)) for x in (most, least))
    return (some, large, small), e.apply(ops.or_, some, exceeds(large, small, MAX_PANEL_RATIO))


def _filter_transform(w: Sequence[kir.Value]) -> list[kir.Value]:
    ends, half = e.apply(ops.add, w[0], w[2]), e.constant(FLOAT32, 0.5)
    middle = (e.apply(ops.mul, e.apply(op, ends, w[1]), half) for op in (ops.add, ops.sub))
    return [w[0], *middle, w[2]]
