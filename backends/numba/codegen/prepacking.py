"""Gives the packing of a product's matrix a kernel of its own, where once will do for many uses."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from graphcore.backends.numba.codegen.gemv import streamed
from graphcore.backends.numba.codegen.microkernel import choose_tile
from graphcore.backends.numba.codegen.winograd import Convolution, as_convolution
from graphcore.backends.numba.codegen.winograd_weights import weight_transform
from graphcore.backends.numba.llvm.target import host
from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.axes import simplify_axes
from graphcore.compilers.kernels.contraction import Contraction, as_contraction, extent
from graphcore.compilers.kernels.substitution import substituted
from graphcore.ir import Node, TensorSpec, dims, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import FLOAT32
from graphcore.ir.ops.views import flat

MIN_ELEMENTS = 1 << 14
"""A smaller matrix in plain order is packed in next to no time."""

MIN_GATHERED_ROWS = 256
"""A matrix that has to be gathered is worth a kernel at every call, if so many rows share it."""

MIN_PIXELS, MAX_FILTER_TAPS = 4, 1 << 10
"""Filters that are used for so many pixels are worth transposing, even at every call."""

MIN_TILES = {True: 9, False: 128}
"""The tiles that repay Winograd's larger weights: if those are frozen, and if made at each call."""


def prepack(
    kernel: kir.Kernel, frozen: Container[kir.Buffer], repeats: bool = False
) -> Iterator[kir.Kernel]:
    """Yields `kernel` after any that pack for it. If it `repeats`, even a small matrix pays."""
    product = as_contraction(kernel)
    served = tuple(node for node in kernel.nodes if node.op is ops.contract)
    if product and (convolution := as_convolution(product)) and _is_large(convolution, frozen):
        transform, panels, flags = weight_transform(convolution, host())
        yield simplify_axes(replace(transform, nodes=served))
        yield replace(kernel, prepared=(panels, flags))
        return
    if repeats and not product and (vector := as_contraction(kernel, vectors=True)):
        yield from _transposed(kernel, vector, frozen, served)
        return
    if product is None and kernel.loops:
        yield from _with_filters_transposed(kernel, served)
        return
    if product is None or not _is_worthwhile(product, frozen, 0 if repeats else MIN_ELEMENTS):
        yield kernel
        return
    width = choose_tile(product, host()).width
    batch = [axis for axis in product.batch if axis in product.right.varies]
    nests = batch, product.columns, product.summed
    group, column, k = (flat([a.dim for a in axes], [a.extent for a in axes]) for axes in nests)
    groups, columns, k_size = map(extent, nests)
    shape = groups, dims.ceil_divide(columns, width), k_size, width
    panels = kir.Panels(TensorSpec(shape, product.dtype))
    place = group, column // width, k, column - column // width * width
    rows = *batch, *nests[2], *product.columns
    packing = kir.Kernel(rows, (e.store(panels, place, product.right),), ("pack",), served)
    yield simplify_axes(packing)
    yield substituted(kernel, {}, {}, {product.right: e.load(panels, place)})


def _transposed(
    kernel: kir.Kernel,
    product: Contraction,
    frozen: Container[kir.Buffer],
    served: tuple[Node, ...],
) -> Iterator[kir.Kernel]:
    """Lays a small matrix across K, so that its product with a vector combines no lanes."""
    matrix, axes = product.right, (*product.summed, *product.columns)
    is_plain = isinstance(matrix, kir.Load) and matrix.buffer in frozen and not matrix.inputs
    is_small = isinstance(size := extent(axes), int) and 0 < size < MIN_ELEMENTS
    is_whole = matrix.varies == set(axes) and not dims.symbols([matrix.index])
    if is_plain and is_small and is_whole and kir.stride(matrix.index, axes[-1]) != 1:
        copy = kir.Buffer(TensorSpec([axis.extent for axis in axes], matrix.dtype))
        place = tuple(axis.dim for axis in axes)
        yield simplify_axes(kir.Kernel(axes, (e.store(copy, place, matrix),), ("pack",), served))
        kernel = substituted(kernel, {}, {}, {matrix: e.load(copy, place)})
    yield kernel


def _with_filters_transposed(kernel: kir.Kernel, served: tuple[Node, ...]) -> Iterator[kir.Kernel]:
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
    taps = kir.stride(load.index, channel)
    is_short = isinstance(taps, int) and 1 < taps <= MAX_FILTER_TAPS
    return int(taps) if taps and is_short and buffer.spec.size == taps * channel.extent else None


def _is_large(convolution: Convolution, frozen: Container[kir.Buffer]) -> bool:
    loads = [x for x in kir.reachable([convolution.product.right]) if isinstance(x, kir.Load)]
    invariant = all(load.buffer in frozen and load.dtype == FLOAT32 for load in loads)
    return dims.estimate(dims.product(convolution.tile_counts)) >= MIN_TILES[invariant]


def _is_worthwhile(product: Contraction, frozen: Container[kir.Buffer], least: int) -> bool:
    """Whether to pack `right` beforehand. One that can be streamed, or is narrow, never is."""
    values, last = kir.reachable([product.right]), product.summed[-1]
    loads = [value for value in values if isinstance(value, kir.Load)]
    size = extent([*product.columns, *product.summed])
    size *= extent([axis for axis in product.batch if axis in product.right.varies])
    if not (loads and isinstance(size, int) and size) or streamed(product):
        return False
    if dims.symbols(value.index for value in values) or product.right is product.left:
        return False
    if product.right.varies.isdisjoint(product.summed):
        return False  # It is one row repeated, which the epilogue may read too.
    axes = last, product.columns[-1]
    dense = (all(kir.stride(x.index, axis) in (0, 1) for x in loads) for axis in axes)
    gathered = not any(dense) and not any(load.buffer.order for load in loads)
    if gathered and dims.estimate(extent(product.rows)) >= MIN_GATHERED_ROWS:
        return size <= max(dims.estimate(load.buffer.spec.size) for load in loads)
    largest = max(dims.estimate(load.buffer.spec.nbytes) for load in loads)
    invariant = all(load.buffer in frozen for load in loads)
    return invariant and size * product.dtype.itemsize <= largest and size >= least
