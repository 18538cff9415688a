"""Pointers with Python's operators: every access to memory that generated code makes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphcore.backends.numba.llvm.listing import Builder, Register
from graphcore.backends.numba.llvm.values import (
    WORD,
    Integer,
    Operand,
    Value,
    constant,
    llvm_type,
    mangled,
)
from graphcore.ir.dtypes import BOOL, INT64, DType

BYTE: DType = np.dtype("uint8")


class Pointer:
    """The address of elements of one dtype. A lane that a mask leaves out touches no memory."""

    __slots__ = ("builder", "dtype", "raw")

    def __init__(self, builder: Builder, raw: Register, dtype: DType = BYTE) -> None:
        self.builder, self.raw, self.dtype = builder, raw, dtype

    def __add__(self, offset: Integer) -> Pointer:
        index = offset if isinstance(offset, Value) else constant(self.builder, offset, INT64)
        if index.number == 0 and index.lanes == 1:
            return self
        kind = "ptr" if index.lanes == 1 else f"<{index.lanes} x ptr>"
        instruction = f"getelementptr {llvm_type(self.dtype)}, {self.raw}, {index.raw}"
        raw = self.builder.pure(kind, instruction, self.raw, index.raw)
        return Pointer(self.builder, raw, self.dtype)

    def __getitem__(self, offset: Integer) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Integer, value: Operand) -> None:
        stored = value if isinstance(value, Value) else constant(self.builder, value, self.dtype)
        (self + offset).store(stored)

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.builder, self.raw, dtype)

    def where(self, condition: Value, otherwise: Pointer) -> Pointer:
        operands = condition.raw, self.raw, otherwise.raw
        raw = self.builder.pure(self.raw.type, "select {}, {}, {}".format(*operands), *operands)
        return Pointer(self.builder, raw, self.dtype)

    @property
    def address(self) -> Value:
        raw = self.builder.pure(WORD, f"ptrtoint {self.raw} to {WORD}", self.raw)
        return Value(self.builder, raw, INT64)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        if mask is not None:
            return self._masked("load", lanes, mask)
        kind = llvm_type(self.dtype, lanes)
        raw = self.builder.here(kind, f"load {kind}, {self.raw}, align {self.dtype.itemsize}")
        return Value(self.builder, raw, self.dtype, lanes)

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.builder.write(f"store {value.raw}, {self.raw}, align {self.dtype.itemsize}")
        else:
            self._masked("store", value.lanes, mask, value)

    def store_first(self, count: int, value: Value) -> None:
        """Stores a fixed number of lanes. Without AVX-512 a mask costs more than a few stores."""
        done = 0
        for size in (1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1):
            part = value.lane(done) if size == 1 else value.shuffled(range(done, done + size))
            (self + done).store(part)
            done += size

    def load_acquire(self) -> Value:
        kind, size = llvm_type(self.dtype), self.dtype.itemsize
        raw = self.builder.here(kind, f"load atomic {kind}, {self.raw} acquire, align {size}")
        return Value(self.builder, raw, self.dtype)

    def store_release(self, value: Value) -> None:
        self.builder.here(value.raw.type, f"atomicrmw xchg {self.raw}, {value.raw} release")

    def add_atomically(self, value: Value) -> None:
        self.builder.here(value.raw.type, f"atomicrmw add {self.raw}, {value.raw} acq_rel")

    def compare_and_swap(self, old: Value, new: Value) -> Value:
        """Returns whether it held `old`, and so now holds `new`."""
        instruction = f"cmpxchg {self.raw}, {old.raw}, {new.raw} acq_rel acquire"
        outcome = self.builder.here(f"{{{old.raw.type}, i1}}", instruction)
        return Value(self.builder, self.builder.here("i1", f"extractvalue {outcome}, 1"), BOOL)

    def gather(self, mask: Value) -> Value:
        """Loads from a vector of addresses, which adding a vector of offsets gives."""
        return self._masked("gather", mask.lanes, mask)

    def scatter(self, value: Value, mask: Value) -> None:
        self._masked("scatter", mask.lanes, mask, value)

    def prefetch(self, write: bool = False) -> None:
        flags = (Register("i32", str(flag)) for flag in (int(write), 3, 1))
        self.builder.write(self.builder.call_of("llvm.prefetch.p0", "void", [self.raw, *flags]))

    def _masked(self, access: str, lanes: int, mask: Value, value: Value | None = None) -> Value:
        space = f"v{lanes}p0" if access in ("gather", "scatter") else "p0"
        name, builder = f"llvm.masked.{access}.{mangled(self.dtype, lanes)}.{space}", self.builder
        place = self.raw, Register("i32", str(self.dtype.itemsize)), mask.splat(lanes).raw
        if value is not None:
            builder.write(builder.call_of(name, "void", [value.raw, *place]))
            return value
        zeros = constant(builder, 0, self.dtype, lanes)
        kind = zeros.raw.type
        return zeros.holding(builder.here(kind, builder.call_of(name, kind, [*place, zeros.raw])))


class Block(NamedTuple):
    """A matrix in memory."""

    start: Pointer
    pitch: Integer
    step: Integer = 1

    def at(self, row: Integer, column: Integer = 0) -> Pointer:
        return self.start + row * self.pitch + column * self.step

    def from_row(self, row: Integer) -> Block:
        return self._replace(start=self.at(row))

    def from_column(self, column: Integer) -> Block:
        return self._replace(start=self.at(0, column))

    @property
    def T(self) -> Block:
        return Block(self.start, self.step, self.pitch)


def pointer_at(address: Value, dtype: DType = BYTE) -> Pointer:
    raw = address.builder.pure("ptr", f"inttoptr {address.raw} to ptr", address.raw)
    return Pointer(address.builder, raw, dtype)
