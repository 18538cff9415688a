"""The numbers that a kernel is given at each call, so that kernels which differ in them share code.

A generator makes all its choices from the kernel as it is. Only then does a size or a constant
become a parameter, where it would have been an immediate operand and no more.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.pointers import Pointer
from graphcore.backends.numba.llvm.values import Integer, Value
from graphcore.ir import Op, Size, dims, dtypes, ops
from graphcore.ir.dims import Atom, Axis, Monomial, Symbol
from graphcore.ir.dtypes import BOOL, DType

MAX_IMMEDIATE_STRIDE = 4
"""A stride up to this is part of an address's own arithmetic, or shapes a shuffle."""

_INDIFFERENT = {ops.add, ops.sub, ops.mul, ops.div, ops.maximum, ops.minimum, ops.where}
_INDIFFERENT |= {ops.less, ops.less_equal, ops.equal, ops.not_equal}
"""The ops that are as fast on a register as on a constant."""


class _Finite(Value):
    """A parameter that stands for a finite number."""

    __slots__ = ()
    is_never_nan = True


class Parameters:
    """Hands out a kernel's parameters, which lie in `words` from `first` on."""

    def __init__(self, f: Function, words: Pointer, first: int) -> None:
        self._f, self._words, self._first = f, words, first
        self._loaded: dict[Size, Value] = {}
        self._terms: dict[Size, list[tuple[Monomial, Integer]]] = {}
        self.strided: set[Axis] = set()
        """The axes of outer loops, whose strides are parameters even if they are fixed."""

    @property
    def sizes(self) -> tuple[Size, ...]:
        """What each parameter is, in order. A number of the program is there as its bits."""
        return tuple(self._loaded)

    def size(self, size: Size) -> Value:
        if size not in self._loaded:
            self._loaded[size] = self._f.word(self._words, self._first + len(self._loaded))
        return self._loaded[size]

    def number(self, number: Any, dtype: DType, reader: Op | None) -> Value:
        """Returns a constant for the op `reader`, or a store. It is a parameter if that is free."""
        dtype = dtypes.compute_dtype(dtype)
        if not _is_parameter(number, dtype, reader):
            return self._f.constant(number, dtype)
        bits = np.array(number, dtype).view(f"i{dtype.itemsize}")
        value = self.size(int(bits)).astype(bits.dtype).view(dtype)
        return _Finite(value.builder, value.raw, dtype)

    def terms(self, index: Size) -> Sequence[tuple[Monomial, Integer]]:
        """Groups an index by the atoms that vary in a call. All else goes into their factors."""
        if index not in self._terms:
            factors: defaultdict[Monomial, dict[Monomial, int]] = defaultdict(dict)
            for monomial, factor in dims.terms(index).items():
                fixed = tuple(filter(_is_fixed, monomial))
                factors[tuple(atom for atom in monomial if atom not in fixed)][fixed] = factor
            self._terms[index] = [
                (atoms, self._factor(atoms, factors[atoms])) for atoms in sorted(factors)
            ]
        return self._terms[index]

    def _factor(self, atoms: Monomial, terms: dict[Monomial, int]) -> Integer:
        if any(terms):
            return self.size(dims.Dim(terms))
        is_outer = atoms and all(atom.unknowns <= self.strided for atom in atoms)
        factor = terms[()]
        return self.size(factor) if is_outer and abs(factor) > MAX_IMMEDIATE_STRIDE else factor


def _is_fixed(atom: Atom) -> bool:
    """Whether the host can work it out. A kernel divides by a dim itself, as that may be 0."""
    if not all(isinstance(unknown, Symbol) for unknown in atom.unknowns):
        return False
    divisions = (each for each in dims.binary_ops(atom.dim) if each.function in ("//", "%"))
    return all(isinstance(division.right, int) for division in divisions)


def _is_parameter(number: Any, dtype: DType, reader: Op | None) -> bool:
    if dtype == BOOL or number in (0, 1) or not math.isfinite(number):
        return False
    is_shift = reader is ops.mul and dtypes.is_integer(dtype) and int(number).bit_count() == 1
    return reader is None or (reader in _INDIFFERENT and not is_shift)
