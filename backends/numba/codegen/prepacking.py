"""Gives the packing of a product's matrix a kernel of its own, where once will do for many uses."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from graphcore.backends.numba.codegen.depthwise_filters import with_filters_transposed
from graphcore.backends.numba.codegen.gemv import streamed
from graphcore.backends.numba.codegen.microkernel import choose_tile
from graphcore.backends.numba.codegen.winograd import Convolution, as_convolution
from graphcore.backends.numba.codegen.winograd_weights import weight_transform
from graphcore.backends.numba.codegen.words import Narrow, narrow_operands
from graphcore.backends.numba.llvm.target import Target
from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.axes import simplify_axes
from graphcore.compilers.kernels.contraction import Contraction, as_contraction, extent
from graphcore.compilers.kernels.substitution import substituted
from graphcore.ir import Node, TensorSpec, dims, dtypes, ops
from graphcore.ir.dtypes import FLOAT32
from graphcore.ir.ops.views import flat

MIN_ELEMENTS = 1 << 14
"""A smaller matrix in plain order is packed in next to no time."""

MIN_GATHERED_ROWS = 256
"""A matrix that has to be gathered is worth a kernel at every call, if so many rows share it."""

MIN_TILES = {True: 9, False: 128}
"""The tiles that repay Winograd's larger weights: if those are frozen, and if made at each call."""


def prepack(
    target: Target, kernel: kir.Kernel, frozen: Container[kir.Buffer], repeats: bool = False
) -> Iterator[kir.Kernel]:
    """Yields `kernel` after any that pack for it. If it `repeats`, even a small matrix pays."""
    if any(node.op is ops.block_product for node in kernel.nodes):
        yield kernel  # Its weights are read as they are stored, and so are held once.
        return
    product = as_contraction(kernel, integers=True)
    served = tuple(node for node in kernel.nodes if node.op is ops.contract)
    if product and (convolution := as_convolution(product)) and _is_large(convolution, frozen):
        transform, panels, flags = weight_transform(convolution, target)
        yield simplify_axes(replace(transform, nodes=served))
        yield replace(kernel, prepared=(panels, flags))
        return
    if repeats and not product and (vector := as_contraction(kernel, vectors=True)):
        yield from _transposed(kernel, vector, frozen, served)
        return
    if product is None and kernel.loops:
        yield from with_filters_transposed(kernel, served)
        return
    least = 0 if repeats else MIN_ELEMENTS
    if product is None or not _is_worthwhile(product, frozen, least, target):
        yield kernel
        return
    yield from _with_panels(kernel, product, served, target)


def _with_panels(
    kernel: kir.Kernel, product: Contraction, served: tuple[Node, ...], target: Target
) -> Iterator[kir.Kernel]:
    """Packs `right` as `[matrix, panel, k, column]`. Bytes have a last axis, of a word's."""
    width, right, dtype = choose_tile(product, target).width, product.right, product.dtype
    batch = [axis for axis in product.batch if axis in right.varies]
    nests = batch, product.columns
    group, column = (flat([a.dim for a in axes], [a.extent for a in axes]) for axes in nests)
    steps: list[dims.Size] = [axis.dim for axis in product.summed]
    counts = [axis.extent for axis in product.summed]
    depth, part = 1, dims.total([])
    if narrow := _byte_operands(product, target):
        at, depth, right = product.summed.index(narrow.axis), narrow.depth, narrow.right
        dtype, part = right.dtype, steps[at] - steps[at] // depth * depth
        steps[at], counts[at] = steps[at] // depth, dims.ceil_divide(counts[at], depth)
    groups, columns = map(extent, nests)
    shape = groups, dims.ceil_divide(columns, width), dims.product(counts), width, depth
    panels = kir.Panels(TensorSpec(shape, dtype))
    place = group, column // width, flat(steps, counts), column - column // width * width, part
    rows = *batch, *product.summed, *product.columns
    yield simplify_axes(kir.Kernel(rows, (e.store(panels, place, right),), ("pack",), served))
    yield substituted(kernel, {}, {}, {right: e.load(panels, place)})


def _byte_operands(product: Contraction, target: Target) -> Narrow | None:
    return None if dtypes.is_float(product.dtype) else narrow_operands(product, target)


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


def _has_no_panel_form(product: Contraction, target: Target) -> bool:
    """Whether tiles read `right` in a form that no panels have: bfloat16s, or widened integers."""
    if dtypes.is_float(product.dtype):
        return narrow_operands(product, target) is not None
    return product.right.dtype != product.dtype and not _byte_operands(product, target)


def _is_large(convolution: Convolution, frozen: Container[kir.Buffer]) -> bool:
    loads = [x for x in kir.reachable([convolution.product.right]) if isinstance(x, kir.Load)]
    invariant = all(load.buffer in frozen and load.dtype == FLOAT32 for load in loads)
    return dims.estimate(dims.product(convolution.tile_counts)) >= MIN_TILES[invariant]


def _is_worthwhile(
    product: Contraction, frozen: Container[kir.Buffer], least: int, target: Target
) -> bool:
    """Whether to pack `right` beforehand. One that can be streamed, or is narrow, never is."""
    values, last = kir.reachable([product.right]), product.summed[-1]
    loads = [value for value in values if isinstance(value, kir.Load)]
    size = extent([*product.columns, *product.summed])
    size *= extent([axis for axis in product.batch if axis in product.right.varies])
    if not (loads and isinstance(size, int) and size) or streamed(product):
        return False
    if dims.symbols(value.index for value in values) or product.right is product.left:
        return False
    if _has_no_panel_form(product, target):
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
    itemsize = 1 if _byte_operands(product, target) else product.dtype.itemsize
    return invariant and size * itemsize <= largest and size >= least
