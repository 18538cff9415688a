"""Rewrites a product of narrow numbers as one of 32-bit words, each with several steps of K.

Packers, panels and tiles then move words as they do floats, and only the dot instruction looks in.
"""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

from graphcore.backends.numba.codegen import dots
from graphcore.backends.numba.codegen.dots import Dot
from graphcore.backends.numba.llvm.target import Target
from graphcore.compilers.kernels import expressions as e
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.contraction import Contraction, extent
from graphcore.compilers.kernels.substitution import value_at
from graphcore.ir import TensorSpec, dims, dtypes, ops
from graphcore.ir.dims import Axis
from graphcore.ir.dtypes import BFLOAT16, FLOAT32, DType

WORD_BYTES = 4

MIN_PAIRED_K, MIN_PAIRED_SIDE = 32, 24
"""A smaller product of bfloat16s gains less by its dot than it spends on looking for tiny ones."""


class Narrow(NamedTuple):
    """A product's operands with no widening, and the summed axis of which a word has some steps."""

    left: kir.Value
    right: kir.Value
    axis: Axis
    depth: int


def narrow_operands(product: Contraction, target: Target) -> Narrow | None:
    """Finds the operands, if they are bytes, or bfloat16s that this CPU multiplies faster."""
    left, right = _unwidened(product.left), _unwidened(product.right)
    if product.dtype.itemsize != WORD_BYTES:
        return None
    if product.dtype == FLOAT32:
        if not (target.pairs_bfloat16 and _suits_pairs(product, left, right)):
            return None
        left, right = e.converted(left, BFLOAT16), e.converted(right, BFLOAT16)
    elif not (_is_byte(left) and _is_byte(right)):
        return None
    depth = WORD_BYTES // left.dtype.itemsize

    def merit(axis: Axis) -> tuple[bool, int]:
        is_dense = isinstance(left, kir.Load) and kir.stride(left.index, axis) == 1
        return is_dense and axis.extent % depth == 0, dims.estimate(axis.extent)

    return Narrow(left, right, max(product.summed, key=merit), depth)


def for_dot(product: Contraction, target: Target) -> tuple[Contraction, Dot]:
    """Returns the product as its dot instruction reads it, and that instruction."""
    if (narrow := narrow_operands(product, target)) is None:
        return widened(product)
    axis, depth = narrow.axis, narrow.depth
    word = Axis("word", dims.ceil_divide(axis.extent, depth))
    left, right = (in_words(x, axis, word, product.dtype) for x in narrow[:2])
    k_axes, taps = (
        [word if x == axis else x for x in own] for own in (product.k_axes, product.taps)
    )
    dot = dots.BFLOAT16_PAIRS
    if product.dtype != FLOAT32:
        dot = dots.byte_dot(target, narrow.left.dtype, narrow.right.dtype)
    return replace(product, left=left, right=right, k_axes=k_axes, taps=taps), dot


def widened(product: Contraction) -> tuple[Contraction, Dot]:
    """Returns the product with one step of K at a time, in the dtype of its sums."""
    if dtypes.is_float(product.dtype):
        return product, dots.FMA
    left, right = (e.converted(x, product.dtype) for x in (product.left, product.right))
    return replace(product, left=left, right=right), dots.INTEGERS


def in_words(value: kir.Value, axis: Axis, word: Axis, dtype: DType) -> kir.Value:
    """Returns the neighbours along `axis` that make up each `word`, with zeros after the last."""
    depth = WORD_BYTES // value.dtype.itemsize
    places = [word.dim * depth + at for at in range(depth)]
    guards = [e.within(place, axis.extent) for place in places]
    if isinstance(value, kir.Load) and not value.inputs:
        first, *rest = (dims.substitute(value.index, {axis: place}) for place in places)
        index, skew = dims.split_multiple(first, depth)
        # What fills up the last word of a panel meets the other operand's zeros.
        is_whole = axis.extent % depth == 0 or isinstance(value.buffer, kir.Panels)
        if is_whole and skew == 0 and rest == [first + at for at in range(1, depth)]:
            spec = TensorSpec([value.buffer.spec.size // depth], dtype)
            return kir.Load(dtype, kir.Words(spec, of=value.buffer), index=index)
    parts = (value_at(value, {axis: at}, guard) for at, guard in zip(places, guards, strict=True))
    return kir.Packed(dtype, operands=tuple(parts))


def _unwidened(value: kir.Value) -> kir.Value:
    is_cast = isinstance(value, kir.Apply) and value.op is ops.cast
    if is_cast and value.operands[0].dtype.itemsize < value.dtype.itemsize:
        return value.operands[0]
    return value


def _is_byte(value: kir.Value) -> bool:
    return dtypes.is_integer(value.dtype) and value.dtype.itemsize == 1


def _suits_pairs(product: Contraction, *operands: kir.Value) -> bool:
    """Whether both are stored as bfloat16s, or one as bytes, which those hold exactly."""
    sides = (dims.estimate(extent(axes)) for axes in (product.rows, product.columns))
    if min(sides) < MIN_PAIRED_SIDE or dims.estimate(extent(product.summed)) < MIN_PAIRED_K:
        return False
    fit = (isinstance(x, kir.Load) and (x.dtype == BFLOAT16 or _is_byte(x)) for x in operands)
    return all(fit) and any(x.dtype == BFLOAT16 for x in operands)
