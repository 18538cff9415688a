"""Emits a kernel's values and stores at one place in its loops."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple

from graphcore.backends.numba.codegen import arithmetic, maths, scalar_calls
from graphcore.backends.numba.codegen.parameters import Parameters
from graphcore.backends.numba.llvm import maskless, storage
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.loops import VectorStep, lanes_below, unflatten, vector_steps
from graphcore.backends.numba.llvm.pointers import Pointer, pointer_at
from graphcore.backends.numba.llvm.values import (
    Integer,
    Value,
    greater,
    lesser,
    quotient,
    select,
    sequence,
)
from graphcore.compilers.kernels import kir
from graphcore.compilers.kernels.scope import BaseScope
from graphcore.compilers.kernels.signs import never_positive
from graphcore.ir import Node, Op, Size, dims, dtypes, ops
from graphcore.ir.dims import Atom, Axis, Unknown
from graphcore.ir.dtypes import BOOL, FLOAT32, INT32, INT64, UINT32, UINT64

MAX_SHUFFLED_STRIDE = 4
"""Up to this stride, a masked access to the whole span is faster than a gather or a scatter."""

MAX_NARROW_INDEX = 1 << 30
"""An index that is known to stay within this is compared in 32 bits, spare lanes and all."""


class _Strided(NamedTuple):
    """The memory that holds some evenly spaced lanes, from `offset` after the first lane's."""

    offset: int
    length: int
    places: list[int]

    @classmethod
    def of(cls, stride: Size | None, lanes: int) -> _Strided | None:
        if not (isinstance(stride, int) and 0 < abs(stride) <= MAX_SHUFFLED_STRIDE):
            return None
        lowest = min(stride * (lanes - 1), 0)
        return cls(lowest, abs(stride) * lanes, [lane * stride - lowest for lane in range(lanes)])

    def scattered(self, value: Value) -> Value:
        """Puts the lanes in their places, with zeros between."""
        lanes = {place: lane for lane, place in enumerate(self.places)}
        order = [lanes.get(at, value.lanes) for at in range(self.length)]
        return value.shuffled(order, value.full(0))


class Scope(BaseScope[Integer, Value]):
    """A place in a kernel's loops, at which values and statements are emitted as LLVM IR.

    One axis may run along the lanes of a vector. What does not vary with it stays a scalar.
    """

    def __init__(
        self, f: Function, kernel: kir.Kernel, parameters: Parameters, status: Pointer, zero: Value
    ) -> None:
        """Makes a function's outermost scope. `zero` is a 0 that LLVM cannot see to be one."""
        super().__init__()
        self.f, self.parameters, self._zero = f, parameters, zero
        self.pointers: dict[kir.Buffer, Pointer] = {}
        """Where each buffer is. An argument's includes the offset that its accesses share."""
        self._shifts = kernel.arguments
        self.minus_maxima: frozenset[kir.Value] = frozenset()
        self.lanes = 1
        self.mask: Value | None = None
        self._axis: Axis | None = None
        self._count: Integer | None = None
        self._row_lanes = 1
        self._status, self._failures = status, kernel.failures

    def at(self, axes: Sequence[Axis], position: Integer) -> Scope:
        """Returns the scope at a flat position among `axes`."""
        extents = [self.index(axis.extent) if at else 0 for at, axis in enumerate(axes)]
        return self.bound(axes, unflatten(position, extents))

    def along(self, axis: Axis, step: VectorStep, skipped: Integer | None = None) -> Scope:
        """Returns the scope of one vector, whose first lanes may be `skipped`."""
        inner = self.bound([axis], [step.at])
        if step.lanes > 1:
            inner._axis, inner.lanes, inner._count = axis, step.lanes, step.left
            if step.left is not None:
                inner.mask = inner._lanes_below(step.left)
            if skipped is not None:
                inner.mask = self._both(~inner._lanes_below(skipped), inner.mask)
                inner._count = self.f.integer(step.lanes if step.left is None else step.left)
        return inner

    def vectors(self, axis: Axis, wide: int, narrow: int) -> Iterator[Scope]:
        """Yields the scope of each vector of a loop over all of `axis`, as `vector_steps` does."""
        for step in vector_steps(self.f, 0, self.index(axis.extent), wide, narrow):
            yield self.along(axis, step)

    def row(self) -> Scope:
        """Returns the scope of a kernel's body. Local buffers interleave the rows in lanes."""
        inner = self.bound([kir.ROW], [0])
        inner._row_lanes = self.lanes
        return inner

    def index(self, index: Size, lanewise: bool = False) -> Integer:
        """Computes an index for the first lane, or for each."""
        if isinstance(index, int):
            return index
        terms = (
            reduce(mul, _outer_first([factor, *(self._atom(atom, lanewise) for atom in atoms)]))
            for atoms, factor in self.parameters.terms(index)
        )
        return reduce(add, _outer_first(terms))

    def given(self, size: Size) -> Integer:
        """Returns a size as a parameter, even if it is fixed."""
        return self.parameters.size(size) if isinstance(size, int) else self.index(size)

    def address(self, buffer: kir.Buffer, index: Size) -> Pointer:
        """Computes the address of the first lane's element."""
        own = index * self._row_lanes if buffer.local else self._shifted(buffer, index)
        return self._start(buffer) + self.index(own)

    def _start(self, buffer: kir.Buffer) -> Pointer:
        if not isinstance(buffer, kir.Words):
            return self.pointers[buffer]
        return (self.pointers[buffer.of] + -self._shifts[buffer.of]).to(buffer.spec.dtype)

    def _shifted(self, buffer: kir.Buffer, index: Size) -> Size:
        return index - shift if (shift := self._shifts.get(buffer)) else index

    def _operand(self, value: kir.Value, reader: Op | None) -> Value:
        if isinstance(value, kir.Constant):
            return self.parameters.number(value.number, value.dtype, reader)
        return self.value(value)

    def _computed(self, value: kir.Value) -> Value:
        reader = value.op if isinstance(value, kir.Apply) else ops.copy
        operands = [self._operand(x, reader) for x in value.operands]
        match value:
            case kir.Constant(number=number):
                return self.f.constant(number, dtypes.compute_dtype(value.dtype))
            case kir.Position():
                return self.f.integer(self.index(value.index, lanewise=True))
            case kir.Within(extent=extent):
                return self._within(value.index, extent)
            case kir.Load(buffer=buffer):
                return storage.decoded(self._load(buffer, value.index, *operands), value.dtype)
            case kir.Packed(operands=parts):
                return storage.packed(operands, parts[0].dtype).view(value.dtype)
            case kir.Apply(origin=Node() as origin):
                return scalar_calls.user_function(
                    self.f, origin, operands, self._count, self._status, self._failures
                )
            case kir.Apply(op=ops.exp, operands=[x]) if x.dtype == FLOAT32:
                if x in self.minus_maxima or never_positive(x):
                    return maths.exp_of_negative(operands[0])
        assert isinstance(value, kir.Apply), f"{value} is used outside its loop"
        return arithmetic.apply(self.f, value.op, operands, value.dtype)

    def _atom(self, atom: Atom, lanewise: bool) -> Any:
        if isinstance(atom, kir.Indirect):
            return self.value(atom.value)
        if isinstance(atom, Unknown):
            if lanewise and atom == self._axis:
                return sequence(self.f.builder, range(self.lanes), INT64) + self.numbers[atom]
            return self.numbers[atom]
        assert isinstance(atom, dims.BinaryOp)
        left = self.f.integer(self.index(atom.left, lanewise))
        right = self.index(atom.right, lanewise)
        if atom.function in ("min", "max"):
            return (lesser if atom.function == "min" else greater)(left, right)
        if not dims.is_nonnegative(atom.right):
            op = ops.floor_div if atom.function == "//" else ops.mod
            return arithmetic.apply(self.f, op, [left, self.f.integer(right)], INT64)
        # With a size of 0 nothing is read, but this may be hoisted.
        sign = 0 if dims.is_nonnegative(atom.left) else left >> 63
        whole = (
            quotient(left, right)
            if sign == 0
            else self.f.integer(quotient(left ^ sign, right)) ^ sign
        )
        return whole if atom.function == "//" else left - whole * greater(right, 1)

    def _stride(self, index: Size) -> Size | None:
        """Finds how far apart the lanes' indices are, if they are evenly spaced."""
        if any(self.value(at.value).lanes > 1 for at in kir.indirections(index)):
            return None
        return kir.stride(index, self._axis) if self._axis else 0

    def _lanes_below(self, count: Integer) -> Value:
        return lanes_below(self.f, count, self.lanes)

    def _within(self, index: Size, size: Size) -> Value:
        extent = self.index(size)
        if self._stride(index) == 1:
            first = self.index(index)
            small = (dims.is_nonnegative(MAX_NARROW_INDEX - n) for n in (index, -index, size))
            if not kir.indirections(index) and all(small):
                at = sequence(self.f.builder, range(self.lanes)) + self.f.integer(first).astype(
                    INT32
                )
                return at.view(UINT32) < self.f.integer(extent).astype(UINT32)
            return self._lanes_below(extent - first) & ~self._lanes_below(0 - first)
        at, limit = self.f.integer(self.index(index, lanewise=True)), self.f.integer(extent)
        return at.view(UINT64) < limit.view(UINT64)

    def _both(self, first: Any, second: Value | None) -> Any:
        return second if first is None else first if second is None else first & second

    def _load(self, buffer: kir.Buffer, index: Size, guard: Value | None = None) -> Value:
        stride, lanes = self._lane_stride(buffer, index), self.lanes
        if stride == 0 and (guard is None or guard.lanes == 1):
            address = self.address(buffer, index)
            return (address if guard is None else self._or_zero(address, guard)).load()
        mask = self._both(guard, self.mask)
        if stride == 1 and guard is None and (mask is None or self._may_overrun(buffer)):
            return self.address(buffer, index).load(lanes)
        if not self.f.target.masks:
            if stride is None:
                return maskless.gather(
                    self.f, self._start(buffer), self._offsets(buffer, index), mask
                )
            spaced, mask = self._spaced(buffer, index, stride, guard)
            return spaced.load(mask)
        if stride == 1:
            return self.address(buffer, index).load(lanes, mask and self._opaque(mask))
        mask = self.f.constant(True, BOOL, lanes) if mask is None else mask.splat(lanes)
        if span := _Strided.of(stride, lanes):
            wanted = self._opaque(span.scattered(mask))
            start = self.address(buffer, index) + span.offset
            return start.load(span.length, wanted).shuffled(span.places)
        return (self._start(buffer) + self._offsets(buffer, index)).gather(mask)

    def _store(self, store: kir.Store) -> None:
        buffer, index, value = store.buffer, store.index, self._operand(store.value, None)
        guard = self.value(store.guard) if store.guard else None
        if store.combine:
            old = storage.decoded(self._load(buffer, index, guard), buffer.spec.dtype)
            value = arithmetic.apply(self.f, store.combine, [old, value], value.dtype)
        value = storage.encoded(value, buffer.spec.dtype).splat(self.lanes)
        mask = self._both(guard, self.mask)
        stride = self._lane_stride(buffer, index) if self.lanes > 1 else 1
        if self.lanes == 1 and guard is not None:
            with self.f.when(guard, likely=True):
                self.address(buffer, index).store(value)
        elif stride == 1 and guard is None and (mask is None or self._may_overrun(buffer)):
            self.address(buffer, index).store(value)
        elif stride == 1 and guard is None and isinstance(self._count, int):
            self.address(buffer, index).store_first(self._count, value)
        elif not self.f.target.masks and stride is None:
            maskless.scatter(
                self.f, self.pointers[buffer], self._offsets(buffer, index), value, mask
            )
        elif not self.f.target.masks and stride is not None:
            spaced, mask = self._spaced(buffer, index, stride, guard)
            spaced.store(value, mask)
        elif stride != 1:
            mask = (self.f.constant(True, BOOL) if mask is None else mask).splat(self.lanes)
            if span := _Strided.of(stride, self.lanes):
                start = self.address(buffer, index) + span.offset
                start.store(span.scattered(value), self._opaque(span.scattered(mask)))
            else:
                (self.pointers[buffer] + self._offsets(buffer, index)).scatter(value, mask)
        else:
            self.address(buffer, index).store(value, mask and self._opaque(mask))

    def _spaced(
        self, buffer: kir.Buffer, index: Size, stride: Size, guard: Value | None
    ) -> tuple[maskless.Spaced, Value | None]:
        """Returns an access's lanes, and their mask. A tail of a fixed length needs none."""
        count, mask = self.lanes, self._both(guard, self.mask)
        if isinstance(self._count, int):
            count, mask = min(self._count, count), guard
        is_close = isinstance(stride, int) and abs(stride) <= maskless.MAX_INTERLEAVED
        step = self.index(stride) if is_close else self.given(stride)
        return maskless.Spaced(self.f, self.address(buffer, index), step, self.lanes, count), mask

    def _may_overrun(self, buffer: kir.Buffer) -> bool:
        """Whether the buffer has room for a last vector to be whole, which beats a mask."""
        return buffer.local and (self._row_lanes > 1 or buffer.spec.ndim == 1)

    def _opaque(self, mask: Value) -> Value:
        """Hides a mask's lanes from LLVM 22, which could else make an x86 masked load plain."""
        return mask ^ self._zero.differs(0)

    def _lane_stride(self, buffer: kir.Buffer, index: Size) -> Size | None:
        stride = self._stride(index)
        if buffer.local and self._row_lanes > 1:
            return 1 if stride == 0 else None
        return stride

    def _offsets(self, buffer: kir.Buffer, index: Size) -> Value:
        offsets = self.f.integer(self.index(self._shifted(buffer, index), lanewise=True))
        offsets = offsets.splat(self.lanes)
        if buffer.local and self._row_lanes > 1:
            return offsets * self.lanes + sequence(self.f.builder, range(self.lanes), INT64)
        return offsets

    def _or_zero(self, address: Pointer, guard: Value) -> Pointer:
        """Returns `address`, or where the guard fails that of a zero: no branch, and no access."""
        zero = self.f.array(address.dtype, 1)
        zero[0] = 0
        return pointer_at(select(guard, address.address, zero.address), address.dtype)

    def _check(self, check: kir.Check) -> None:
        """Reports the first lane that fails, in the check's own word, so threads mix up none."""
        failed, shown = self._both(~self.value(check.holds), self.mask), self.value(check.value)
        with self.f.when(failed.any(), likely=False):
            lanes = sequence(self.f.builder, range(failed.lanes))
            first = select(failed, lanes, failed.lanes).reduced(lesser) if failed.lanes > 1 else 0
            number = self._failures.index(check.origin) + 1
            self._status[number] = shown.lane(first).astype(INT64)
            self._status[0] = number


def _outer_first(numbers: Iterable[Integer]) -> list[Integer]:
    """Orders operands by loop depth, so that outer ones combine outside, and integers last."""
    return sorted(numbers, key=lambda x: x.raw.depth if isinstance(x, Value) else math.inf)
