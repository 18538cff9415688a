"""Gives a kernel that runs along an image's channels a copy of its filters that does so too."""

from __future__ import annotations

from collections.abc import Iterator

from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import extent
from graphcore.compilers.kernels.substitution import substituted
from graphcore.ir import Node, TensorSpec, dims
from graphcore.ir.dims import Axis

MIN_PIXELS, MAX_FILTER_TAPS = 4, 1 << 10
"""Filters that are used for so many pixels are worth transposing, even at every call."""


def with_filters_transposed(kernel: kir.Kernel, served: tuple[Node, ...]) -> Iterator[kir.Kernel]:
    """Lays the filters of a depthwise convolution with their channels last, as its images are."""
    copies: dict[kir.Value, kir.Value] = {}
    is_busy = dims.estimate(extent(kernel.rows[:-1])) >= MIN_PIXELS
    for load in kernel.loads if is_busy and any(x.buffer.order for x in kernel.loads) else ():
        if taps := _filter_taps(kernel, load):
            tap, channel = Axis("tap", taps), kernel.rows[-1]
            copy = kir.Buffer(TensorSpec([taps, channel.extent], load.dtype))
            source = kir.Load(load.dtype, load.buffer, index=channel.dim * taps + tap.dim)
            store = e.store(copy, (tap.dim, channel.dim), source)
            yield kir.Kernel((tap, channel), (store,), ("pack",), served)
            place = load.index - channel.dim * taps, channel.dim
            copies[load] = e.load(copy, place, next(iter(load.operands), None))
    yield substituted(kernel, {}, {}, copies) if copies else kernel


def _filter_taps(kernel: kir.Kernel, load: kir.Load) -> int | None:
    """Counts the taps, if the load is of a buffer `[channel, tap]` that the kernel only reads."""
    channel, buffer = kernel.rows[-1], load.buffer
    if buffer.local or buffer in kernel.written or any(channel in x.varies for x in load.inputs):
        return None
    if kir.ROW in load.varies:
        return None  # Its place comes from a reduction, which may differ from channel to channel.
    taps = kir.stride(load.index, channel)
    if not (isinstance(taps, int) and 1 < taps <= MAX_FILTER_TAPS):
        return None
    return taps if buffer.spec.size == taps * channel.extent else None
