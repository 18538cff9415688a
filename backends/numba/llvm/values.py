"""Registers and pointers with Python's operators, over `llvmlite.ir`. Nothing here is fast-math."""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias, overload

import numpy as np
from llvmlite import ir as llvm_ir

from graphcore.ir.dtypes import BOOL, INT32, INT64, DType

BYTE: DType = np.dtype("uint8")
POINTER = llvm_ir.PointerType()

Operand: TypeAlias = "Value | float"
Integer: TypeAlias = "Value | int"
Binary: TypeAlias = Callable[["Value", Operand], "Value"]


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> Any:
    if lanes > 1:
        return llvm_ir.VectorType(llvm_type(dtype), lanes)
    if dtype.kind == "f":
        return {2: llvm_ir.HalfType, 4: llvm_ir.FloatType, 8: llvm_ir.DoubleType}[dtype.itemsize]()
    return llvm_ir.IntType(1 if dtype == BOOL else dtype.itemsize * 8)


def mangled(dtype: DType, lanes: int) -> str:
    """Spells a type as an intrinsic's name does."""
    return f"v{lanes}" * (lanes > 1) + f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize * 8}"


def _literal(kind: Any, text: str) -> Any:
    """Makes a constant from text. llvmlite itself would make an object for each lane."""
    literal = llvm_ir.FormattedConstant(llvm_ir.IntType(1), text)
    literal.type = kind
    return literal


def constant(builder: Any, number: float, dtype: DType, lanes: int = 1) -> Value:
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    else:
        text = str(int(number))
    if lanes > 1:
        text = f"splat ({llvm_type(dtype)} {text})"
    return Value(builder, _literal(llvm_type(dtype, lanes), text), dtype, lanes, number)


def sequence(builder: Any, numbers: Sequence[int], dtype: DType = INT32) -> Value:
    """Makes a constant vector."""
    text = "<" + ", ".join(f"{llvm_type(dtype)} {number}" for number in numbers) + ">"
    kind = llvm_ir.VectorType(llvm_type(dtype), len(numbers))
    return Value(builder, _literal(kind, text), dtype, len(numbers))


@cache
def _order(lanes: tuple[int, ...]) -> Any:
    return llvm_ir.Constant(llvm_ir.VectorType(llvm_type(INT32), len(lanes)), list(lanes))


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Calls an external function or an intrinsic, on raw LLVM values."""
    function = builder.module.globals.get(name)
    if function is None:
        signature = llvm_ir.FunctionType(result, [argument.type for argument in arguments])
        function = llvm_ir.Function(builder.module, signature, name)
    return builder.call(function, arguments)


def alike(*operands: Operand) -> list[Value]:
    """Broadcasts operands to the same number of lanes. Numbers take the values' dtype."""
    like = max((x for x in operands if isinstance(x, Value)), key=lambda x: x.lanes)
    return [x.splat(like.lanes) if isinstance(x, Value) else like.full(x) for x in operands]


def _arithmetic(floats: str, signed: str, unsigned: str | None = None) -> Binary:
    def method(left: Operand, right: Operand) -> Value:
        a, b = alike(left, right)
        name = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        if b.number == _NEUTRAL.get(name, ""):
            return a
        return a.holding(getattr(a.builder, name)(a.raw, b.raw))

    return method


def _reflected(method: Callable[[Any, Any], Value]) -> Binary:
    return lambda right, left: method(left, right)


_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}


def _comparison(symbol: str) -> Binary:
    def method(left: Value, right: Operand) -> Value:
        a, b = alike(left, right)
        floats = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": floats, "i": "icmp_signed"}.get(a.dtype.kind, "icmp_unsigned")
        return a.holding(getattr(a.builder, name)(symbol, a.raw, b.raw), BOOL)

    return method


class Value:
    """A number, or a vector of `lanes` of them. `//` and `%` are for what is not negative."""

    __slots__ = ("builder", "dtype", "lanes", "number", "raw")

    def __init__(
        self, builder: Any, raw: Any, dtype: DType, lanes: int = 1, number: float | None = None
    ) -> None:
        self.builder, self.raw, self.dtype, self.lanes = builder, raw, dtype, lanes
        self.number = number
        """What every lane holds, if it is a constant."""

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv", "udiv")
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __and__, __or__ = _arithmetic("", "and_"), _arithmetic("", "or_")
    __xor__ = _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __radd__, __rsub__, __rmul__ = _reflected(__add__), _reflected(__sub__), _reflected(__mul__)
    __rtruediv__, __rfloordiv__ = _reflected(__truediv__), _reflected(__floordiv__)
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison(">"), _comparison(">=")
    equals, differs = _comparison("=="), _comparison("!=")

    def __neg__(self) -> Value:
        return self.holding(self.builder.fneg(self.raw)) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return intrinsic("fabs", self)
        return select(self < 0, -self, self)

    def holding(self, raw: Any, dtype: DType | None = None) -> Value:
        return Value(self.builder, raw, self.dtype if dtype is None else dtype, self.lanes)

    def full(self, number: float) -> Value:
        return constant(self.builder, number, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Value:
        """Splats a number to every lane. A vector is left as it is."""
        if self.lanes == lanes:
            return self
        if self.number is not None:
            return constant(self.builder, self.number, self.dtype, lanes)
        kind = llvm_type(self.dtype, lanes)
        first = self.builder.insert_element(kind(llvm_ir.Undefined), self.raw, llvm_type(INT32)(0))
        return Value(self.builder, first, self.dtype, lanes).shuffled([0] * lanes)

    def shuffled(self, lanes: Sequence[int], following: Value | None = None) -> Value:
        """Picks some of its lanes, which those of `following` continue."""
        raw = self.builder.shuffle_vector(self.raw, (following or self).raw, _order(tuple(lanes)))
        return Value(self.builder, raw, self.dtype, len(lanes))

    def lane(self, at: Integer) -> Value:
        if self.lanes == 1:
            return self
        index = at.raw if isinstance(at, Value) else llvm_type(INT32)(at)
        return Value(self.builder, self.builder.extract_element(self.raw, index), self.dtype)

    def reduced(self, combine: Callable[[Value, Value], Value], lanes: int = 1) -> Value:
        """Combines half of the lanes with the other half, until `lanes` are left."""
        value = self
        while (half := value.lanes // 2) >= lanes:
            if half == 1:
                return combine(value.lane(0), value.lane(1))
            value = combine(value.shuffled(range(half)), value.shuffled(range(half, 2 * half)))
        return value

    def any(self) -> Value:
        if self.lanes == 1:
            return self
        name = f"llvm.vector.reduce.or.v{self.lanes}i1"
        return Value(self.builder, call(self.builder, name, llvm_type(BOOL), self.raw), BOOL)

    def view(self, dtype: Any) -> Value:
        """Reinterprets the bits as another dtype."""
        dtype = np.dtype(dtype)
        return self.holding(self.builder.bitcast(self.raw, llvm_type(dtype, self.lanes)), dtype)

    def astype(self, dtype: Any) -> Value:
        """Converts as C does: a float must be in the range of the integer that it becomes."""
        dtype, old = np.dtype(dtype), self.dtype
        if dtype == old:
            return self
        if dtype == BOOL:
            return self.differs(0)
        wider = dtype.itemsize > old.itemsize or old == BOOL
        if old.kind == "f":
            name = {"i": "fptosi", "u": "fptoui"}.get(dtype.kind, "fpext" if wider else "fptrunc")
        elif dtype.kind == "f":
            name = "sitofp" if old.kind == "i" else "uitofp"
        else:
            name = ("sext" if old.kind == "i" else "zext") if wider else "trunc"
        raw = getattr(self.builder, name)(self.raw, llvm_type(dtype, self.lanes))
        return self.holding(raw, dtype)


def select(condition: Value, a: Operand, b: Operand) -> Value:
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = constant(condition.builder, a, INT64)
    x, y = alike(a, b)
    x, y = x.splat(max(x.lanes, condition.lanes)), y.splat(max(x.lanes, condition.lanes))
    return x.holding(x.builder.select(condition.raw, x.raw, y.raw))


def intrinsic(name: str, *operands: Operand) -> Value:
    """Calls an LLVM intrinsic whose operands and result are all of one type."""
    first, *_ = values = alike(*operands)
    full_name = f"llvm.{name}.{mangled(first.dtype, first.lanes)}"
    return first.holding(call(first.builder, full_name, first.raw.type, *(x.raw for x in values)))


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """Emits `a * b + c`: one instruction where the CPU has one, and never a library call."""
    return intrinsic("fmuladd", a, b, c)


@overload
def lesser(a: Value, b: Operand) -> Value: ...
@overload
def lesser(a: Operand, b: Value) -> Value: ...
@overload
def lesser(a: Integer, b: Integer) -> Integer: ...
def lesser(a: Any, b: Any) -> Any:
    """Returns `a` if it is below `b`, and else `b`: so `b`, if either is NaN."""
    return select(a < b, a, b) if isinstance(a, Value) or isinstance(b, Value) else min(a, b)


@overload
def greater(a: Value, b: Operand) -> Value: ...
@overload
def greater(a: Operand, b: Value) -> Value: ...
@overload
def greater(a: Integer, b: Integer) -> Integer: ...
def greater(a: Any, b: Any) -> Any:
    """Returns `a` if it is above `b`, and else `b`: so `b`, if either is NaN."""
    return select(a > b, a, b) if isinstance(a, Value) or isinstance(b, Value) else max(a, b)


def joined(parts: Sequence[Value]) -> Value:
    """Concatenates vectors of equal length. Their number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [a.shuffled(range(2 * a.lanes), b) for a, b in pairs]
    return parts[0]


class Pointer:
    """The address of elements of one dtype. A lane that a mask leaves out touches no memory."""

    __slots__ = ("builder", "dtype", "raw")

    def __init__(self, builder: Any, raw: Any, dtype: DType = BYTE) -> None:
        self.builder, self.raw, self.dtype = builder, raw, dtype

    def __add__(self, offset: Integer) -> Pointer:
        if isinstance(offset, int) and not offset:
            return self
        index = offset.raw if isinstance(offset, Value) else llvm_type(INT64)(offset)
        raw = self.builder.gep(self.raw, [index], source_etype=llvm_type(self.dtype))
        return Pointer(self.builder, raw, self.dtype)

    def __getitem__(self, offset: Integer) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Integer, value: Operand) -> None:
        stored = value if isinstance(value, Value) else constant(self.builder, value, self.dtype)
        (self + offset).store(stored)

    def to(self, dtype: DType) -> Pointer:
        return Pointer(self.builder, self.raw, dtype)

    @property
    def address(self) -> Value:
        return Value(self.builder, self.builder.ptrtoint(self.raw, llvm_type(INT64)), INT64)

    def load(self, lanes: int = 1, mask: Value | None = None) -> Value:
        if mask is not None:
            return self._masked("load", self.raw, lanes, mask)
        kind = llvm_type(self.dtype, lanes)
        raw = self.builder.load(self.raw, align=self.dtype.itemsize, typ=kind)
        return Value(self.builder, raw, self.dtype, lanes)

    def store(self, value: Value, mask: Value | None = None) -> None:
        if mask is None:
            self.builder.store(value.raw, self.raw, align=self.dtype.itemsize)
        else:
            self._masked("store", self.raw, value.lanes, mask, value)

    def store_first(self, count: int, value: Value) -> None:
        """Stores a fixed number of lanes. Without AVX-512 a mask costs more than a few stores."""
        done = 0
        for size in (1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1):
            part = value.lane(done) if size == 1 else value.shuffled(range(done, done + size))
            (self + done).store(part)
            done += size

    def load_acquire(self) -> Value:
        raw = self.builder.load_atomic(self.raw, "acquire", 8, typ=llvm_type(INT64))
        return Value(self.builder, raw, INT64)

    def store_release(self, value: Value) -> None:
        self.builder.atomic_rmw("xchg", self.raw, value.raw, "release")

    def compare_and_swap(self, old: Value, new: Value) -> Value:
        """Returns whether it held `old`, and so now holds `new`."""
        outcome = self.builder.cmpxchg(self.raw, old.raw, new.raw, "acq_rel", "acquire")
        return old.holding(self.builder.extract_value(outcome, 1), BOOL)

    def gather(self, offsets: Value, mask: Value) -> Value:
        return self._masked("gather", self._addresses(offsets), offsets.lanes, mask)

    def scatter(self, offsets: Value, value: Value, mask: Value) -> None:
        self._masked("scatter", self._addresses(offsets), offsets.lanes, mask, value)

    def prefetch(self, write: bool = False) -> None:
        flags = (llvm_type(INT32)(flag) for flag in (int(write), 3, 1))
        call(self.builder, "llvm.prefetch.p0", llvm_ir.VoidType(), self.raw, *flags)

    def _addresses(self, offsets: Value) -> Any:
        raw = (self + offsets).raw
        raw.type = llvm_ir.VectorType(POINTER, offsets.lanes)
        return raw

    def _masked(
        self, access: str, where: Any, lanes: int, mask: Value, value: Value | None = None
    ) -> Value:
        space = f"v{lanes}p0" if access in ("gather", "scatter") else "p0"
        name = f"llvm.masked.{access}.{mangled(self.dtype, lanes)}.{space}"
        zeros = constant(self.builder, 0, self.dtype, lanes)
        place = where, llvm_type(INT32)(self.dtype.itemsize), mask.splat(lanes).raw
        if value is None:
            return zeros.holding(call(self.builder, name, zeros.raw.type, *place, zeros.raw))
        call(self.builder, name, llvm_ir.VoidType(), value.raw, *place)
        return value


def pointer_at(address: Value, dtype: DType = BYTE) -> Pointer:
    return Pointer(address.builder, address.builder.inttoptr(address.raw, POINTER), dtype)
