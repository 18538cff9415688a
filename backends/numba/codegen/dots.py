"""The instructions that add products to a vector of sums, as data for the microkernel.

A narrow dot takes several steps of K at once, from the parts of a 32-bit word: see `words.py`.
Sums of bytes are exact on every CPU, and wrap as int32 does.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from typing import NamedTuple

from graphcore.backends.numba.llvm.target import ByteDots, Target
from graphcore.backends.numba.llvm.values import Value, concatenated, fma, pure_call
from graphcore.ir.dtypes import FLOAT32, INT8, INT16, INT32, UINT8, UINT16, UINT32, DType

EACH_BYTE = 0x01010101
SIGN_BITS = 0x80 * EACH_BYTE
"""Flipping them adds 128 to each signed byte of a word, and takes 128 from each unsigned one."""


class Dot(NamedTuple):
    """Its dtypes are those of the blocks that it is given."""

    name: str
    emit: Callable[[Value, Value, Value], Value]
    """`(left, right, sums) -> sums`."""
    is_single: bool = True
    """Whether it is one instruction. If not, it needs spare registers."""


def _multiply_add(left: Value, right: Value, sums: Value) -> Value:
    return sums + left * right


def _pairs_at_once(left: Value, right: Value, sums: Value) -> Value:
    operands = (x.of_type(f"<{2 * x.lanes} x bfloat>") for x in (left, right))
    name = f"llvm.x86.avx512bf16.dpbf16ps.{32 * sums.lanes}"
    return pure_call(name, FLOAT32, sums.lanes, sums, *operands)


def _pairs_in_turn(left: Value, right: Value, sums: Value) -> Value:
    a, b = left.view(UINT32), right.view(UINT32)
    for x, y in (a & 0xFFFF0000, b & 0xFFFF0000), (a << 16, b << 16):
        sums = fma(x.view(FLOAT32), y.view(FLOAT32), sums)
    return sums


FMA = Dot("fma", fma)
INTEGERS = Dot("multiply_add", _multiply_add, is_single=False)
BFLOAT16_PAIRS = Dot("dpbf16ps", _pairs_at_once)
"""It flushes subnormals, in its operands and in its sums."""
CAREFUL_PAIRS = Dot("bfloat16_pairs", _pairs_in_turn, is_single=False)
"""The same bits, but with the subnormals kept."""


def byte_dot(target: Target, left: DType, right: DType, is_small: bool = False) -> Dot:
    """Returns the dot of words of four bytes. It `is_small` if one side has at most 6 bits."""
    emit = _Bytes(target.byte_dots, target.vector_bytes, left == INT8, right == INT8, is_small)
    name = f"{target.byte_dots.name.lower()}_{left}_{right}" + "_small" * is_small
    return Dot(name, emit, emit.is_native(emit.left_signed, emit.right_signed))


@dataclass(frozen=True)
class _Bytes:
    kind: ByteDots
    vector_bytes: int
    left_signed: bool
    right_signed: bool
    is_small: bool

    def __call__(self, left: Value, right: Value, sums: Value) -> Value:
        lanes = self.vector_bytes // INT32.itemsize
        results = []
        for start in range(0, sums.lanes, lanes):
            a, b, own = (
                (x if x.lanes == lanes else x.shuffled(range(start, start + lanes))).view(INT32)
                for x in (left, right, sums)
            )
            results.append(self._dot(a, self.left_signed, b, self.right_signed, own))
        return concatenated(results).view(sums.dtype)

    def is_native(self, a_signed: bool, b_signed: bool) -> bool:
        if self.kind is ByteDots.SDOT:
            return a_signed and b_signed
        return self.kind is ByteDots.VNNI and a_signed != b_signed

    def _dot(self, a: Value, a_signed: bool, b: Value, b_signed: bool, sums: Value) -> Value:
        if a_signed and not b_signed:
            return self._dot(b, b_signed, a, a_signed, sums)
        if self.is_native(a_signed, b_signed):
            return _instruction(self.kind, a, b, sums)
        if self.kind is ByteDots.PAIRS:
            return sums + _in_pairs(a, a_signed, b, b_signed, self.is_small)
        if self.kind is ByteDots.NONE:
            parts = zip(_bytes(a, a_signed), _bytes(b, b_signed), strict=True)
            return reduce(add, (x * y for x, y in parts), sums)
        # Read with the other signedness, `a` flipped is `a` plus the sign bits alone. A tile's rows
        # share the products with those.
        signs = a.full(SIGN_BITS - (1 << 32))
        excess = self._dot(signs, not a_signed, b, b_signed, sums.full(0))
        return self._dot(a ^ signs, not a_signed, b, b_signed, sums - excess)


def _instruction(kind: ByteDots, a: Value, b: Value, sums: Value) -> Value:
    name = f"llvm.x86.avx512.vpdpbusd.{32 * sums.lanes}"
    if kind is ByteDots.SDOT:  # It takes its last operand by lane, and that of `left` is a splat.
        name, a, b = "llvm.aarch64.neon.sdot.v4i32.v16i8", b, a
    return pure_call(name, INT32, sums.lanes, sums, a.regrouped(UINT8), b.regrouped(UINT8))


def _in_pairs(a: Value, a_signed: bool, b: Value, b_signed: bool, is_small: bool) -> Value:
    """Multiplies without VNNI. `maddubs` saturates at 16 bits, so it takes small numbers alone."""
    lanes = a.lanes
    names = {8: ("avx2.pmadd.ub.sw", "avx2.pmadd.wd")}
    of_bytes, of_shorts = names.get(lanes, ("avx512.pmaddubs.w.512", "avx512.pmaddw.d.512"))

    def summed(x: Value, y: Value) -> Value:
        return pure_call(f"llvm.x86.{of_shorts}", INT32, lanes, x, y)

    if is_small and b_signed and not a_signed:
        operands = a.regrouped(UINT8), b.regrouped(UINT8)
        pairs = pure_call(f"llvm.x86.{of_bytes}", INT16, 2 * lanes, *operands)
        return summed(pairs, pairs.full(1))
    x, y = a.regrouped(INT16 if a_signed else UINT16), b.regrouped(INT16 if b_signed else UINT16)
    return summed(x << 8 >> 8, y << 8 >> 8) + summed(x >> 8, y >> 8)


def _bytes(words: Value, is_signed: bool) -> list[Value]:
    words = words.view(INT32 if is_signed else UINT32)
    return [(words << shift >> 24).view(INT32) for shift in (0, 8, 16, 24)]
