"""Numbers and vectors in registers, with Python's operators. Nothing here is fast-math."""

from __future__ import annotations

import math
import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, TypeAlias, overload

import numpy as np

from graphcore.backends.numba.llvm.listing import Builder, Register
from graphcore.ir.dtypes import BOOL, INT32, INT64, DType

WORD = "i64"

Operand: TypeAlias = "Value | float"
Integer: TypeAlias = "Value | int"
Binary: TypeAlias = Callable[["Value", Operand], "Value"]


@cache
def llvm_type(dtype: DType, lanes: int = 1) -> str:
    if lanes > 1:
        return f"<{lanes} x {llvm_type(dtype)}>"
    if dtype.kind == "f":
        return {2: "half", 4: "float", 8: "double"}[dtype.itemsize]
    return f"i{1 if dtype == BOOL else dtype.itemsize * 8}"


def mangled(dtype: DType, lanes: int) -> str:
    """Spells a type as an intrinsic's name does."""
    return f"v{lanes}" * (lanes > 1) + f"{'f' if dtype.kind == 'f' else 'i'}{dtype.itemsize * 8}"


def constant(builder: Builder, number: float, dtype: DType, lanes: int = 1) -> Value:
    if dtype.kind == "f":
        text = "0x" + struct.pack(">d", float(dtype.type(number))).hex()
    else:
        text = str(int(number))
    if lanes > 1:
        text = f"splat ({llvm_type(dtype)} {text})"
    return Value(builder, Register(llvm_type(dtype, lanes), text), dtype, lanes, number)


def sequence(builder: Builder, numbers: Sequence[int], dtype: DType = INT32) -> Value:
    """Makes a constant vector."""
    return Value(builder, _vector(tuple(numbers), dtype), dtype, len(numbers))


@cache
def _vector(numbers: tuple[int, ...], dtype: DType) -> Register:
    kind = llvm_type(dtype)
    elements = ", ".join(f"{kind} {number}" for number in numbers)
    return Register(f"<{len(numbers)} x {kind}>", f"<{elements}>")


def pure_call(name: str, dtype: DType, lanes: int, *arguments: Value) -> Value:
    """Calls an external function or an intrinsic, whose result depends on its arguments alone."""
    builder, kind, raw = arguments[0].builder, llvm_type(dtype, lanes), [x.raw for x in arguments]
    return Value(builder, builder.pure(kind, builder.call_of(name, kind, raw), *raw), dtype, lanes)


def alike(*operands: Operand) -> list[Value]:
    """Broadcasts operands to the same number of lanes. Numbers take the values' dtype."""
    like = max((x for x in operands if isinstance(x, Value)), key=lambda x: x.lanes)
    return [x.splat(like.lanes) if isinstance(x, Value) else like.full(x) for x in operands]


def _binary(name: str, a: Value, b: Value, dtype: DType) -> Value:
    raw = a.builder.pure(llvm_type(dtype, a.lanes), f"{name} {a.raw}, {b.raw.name}", a.raw, b.raw)
    return Value(a.builder, raw, dtype, a.lanes)


def _arithmetic(floats: str, signed: str, unsigned: str | None = None) -> Binary:
    def method(left: Operand, right: Operand) -> Value:
        a, b = alike(left, right)
        name = {"f": floats, "i": signed}.get(a.dtype.kind, unsigned or signed)
        if name in ("add", "mul") and a.number is not None:
            a, b = b, a
        if b.number == _NEUTRAL.get(name, ""):
            return a
        if name == "mul" and b.number == 0:
            return b
        if name in ("sdiv", "udiv", "urem") and not (b.number and b.number > 0):  # It may trap.
            return a.holding(a.builder.here(a.raw.type, f"{name} {a.raw}, {b.raw.name}"))
        return _binary(name, a, b, a.dtype)

    return method


def without_wrapping(name: str, a: Value, b: Operand) -> Value:
    """Emits integer arithmetic, and lets LLVM count on its not overflowing."""
    a, b = alike(a, b)
    return _binary(f"{name} nsw", a, b, a.dtype)


def quotient(a: Integer, b: Integer) -> Integer:
    """Divides what is not negative by `b`, or by 1 for 0. Unlike `//`, it may leave a loop."""
    if isinstance(b, int):
        return a // max(b, 1)
    dividend, divisor = alike(a, greater(b, 1))
    return _binary("udiv", dividend, divisor, divisor.dtype)


def _reflected(method: Callable[[Any, Any], Value]) -> Binary:
    return lambda right, left: method(left, right)


_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}


def _comparison(floats: str, signed: str, unsigned: str) -> Binary:
    names = {"f": f"fcmp {floats}", "i": f"icmp {signed}"}

    def method(left: Value, right: Operand) -> Value:
        a, b = alike(left, right)
        return _binary(names.get(a.dtype.kind, f"icmp {unsigned}"), a, b, BOOL)

    return method


class Value:
    """A number, or a vector of `lanes` of them. `//` and `%` are for what is not negative."""

    __slots__ = ("builder", "dtype", "lanes", "number", "raw")

    def __init__(
        self,
        builder: Builder,
        raw: Register,
        dtype: DType,
        lanes: int = 1,
        number: float | None = None,
    ) -> None:
        self.builder, self.raw, self.dtype, self.lanes = builder, raw, dtype, lanes
        self.number = number
        """What every lane holds, if it is a constant."""

    __add__ = _arithmetic("fadd", "add")
    __sub__ = _arithmetic("fsub", "sub")
    __mul__ = _arithmetic("fmul", "mul")
    __truediv__ = _arithmetic("fdiv", "sdiv", "udiv")
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")
    __and__, __or__ = _arithmetic("", "and"), _arithmetic("", "or")
    __xor__ = _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __radd__, __rsub__, __rmul__ = _reflected(__add__), _reflected(__sub__), _reflected(__mul__)
    __rtruediv__, __rfloordiv__ = _reflected(__truediv__), _reflected(__floordiv__)
    __lt__, __le__ = _comparison("olt", "slt", "ult"), _comparison("ole", "sle", "ule")
    __gt__, __ge__ = _comparison("ogt", "sgt", "ugt"), _comparison("oge", "sge", "uge")
    equals, differs = _comparison("oeq", "eq", "eq"), _comparison("une", "ne", "ne")

    @property
    def is_never_nan(self) -> bool:
        return self.number is not None and not math.isnan(self.number)

    def __neg__(self) -> Value:
        if self.dtype.kind != "f":
            return 0 - self
        return self._derived(f"fneg {self.raw}", self.dtype, self.lanes)

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype == BOOL else -1)

    def __abs__(self) -> Value:
        if self.dtype.kind == "f":
            return intrinsic("fabs", self)
        return select(self < 0, -self, self)

    def holding(self, raw: Register, dtype: DType | None = None) -> Value:
        return Value(self.builder, raw, self.dtype if dtype is None else dtype, self.lanes)

    def full(self, number: float) -> Value:
        return constant(self.builder, number, self.dtype, self.lanes)

    def splat(self, lanes: int) -> Value:
        """Splats a number to every lane. A vector is left as it is."""
        if self.lanes == lanes:
            return self
        if self.number is not None:
            return constant(self.builder, self.number, self.dtype, lanes)
        first = f"insertelement {llvm_type(self.dtype, lanes)} poison, {self.raw}, i32 0"
        return self._derived(first, self.dtype, lanes).shuffled([0] * lanes)

    def shuffled(self, lanes: Sequence[int], following: Value | None = None) -> Value:
        """Picks some of its lanes, which those of `following` continue."""
        other, order = (following or self).raw, _vector(tuple(lanes), INT32)
        instruction = f"shufflevector {self.raw}, {other}, {order}"
        raw = self.builder.pure(
            f"<{len(lanes)} x {llvm_type(self.dtype)}>", instruction, self.raw, other
        )
        return Value(self.builder, raw, self.dtype, len(lanes))

    def lane(self, at: Integer) -> Value:
        if self.lanes == 1:
            return self
        index = (at if isinstance(at, Value) else constant(self.builder, at, INT32)).raw
        return self._derived(f"extractelement {self.raw}, {index}", self.dtype, 1, index)

    def with_lane(self, at: int, number: Value) -> Value:
        instruction = f"insertelement {self.raw}, {number.raw}, i32 {at}"
        return self._derived(instruction, self.dtype, self.lanes, number.raw)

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
        return pure_call(f"llvm.vector.reduce.or.v{self.lanes}i1", BOOL, 1, self)

    def view(self, dtype: Any) -> Value:
        """Reinterprets the bits as another dtype."""
        return self._converted("bitcast", np.dtype(dtype))

    def regrouped(self, dtype: DType) -> Value:
        """Reinterprets the bits as more lanes of a narrower dtype, or as fewer of a wider one."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return self._derived(f"bitcast {self.raw} to {llvm_type(dtype, lanes)}", dtype, lanes)

    def of_type(self, kind: str) -> Value:
        """Reinterprets the bits as a type of LLVM's that no dtype has, for an intrinsic to take."""
        return self.holding(self.builder.pure(kind, f"bitcast {self.raw} to {kind}", self.raw))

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
        return self._converted(name, dtype)

    def _converted(self, name: str, dtype: DType) -> Value:
        if (kind := llvm_type(dtype, self.lanes)) == self.raw.type:
            return self.holding(self.raw, dtype)
        return self._derived(f"{name} {self.raw} to {kind}", dtype, self.lanes)

    def _derived(self, instruction: str, dtype: DType, lanes: int, *others: Register) -> Value:
        raw = self.builder.pure(llvm_type(dtype, lanes), instruction, self.raw, *others)
        return Value(self.builder, raw, dtype, lanes)


def select(condition: Value, a: Operand, b: Operand) -> Value:
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = constant(condition.builder, a, INT64)
    x, y = alike(a, b)
    x, y = x.splat(max(x.lanes, condition.lanes)), y.splat(max(x.lanes, condition.lanes))
    instruction = f"select {condition.raw}, {x.raw}, {y.raw}"
    return x.holding(x.builder.pure(x.raw.type, instruction, condition.raw, x.raw, y.raw))


def intrinsic(name: str, *operands: Operand) -> Value:
    """Calls an LLVM intrinsic whose operands and result are all of one type."""
    first, *_ = values = alike(*operands)
    full_name = f"llvm.{name}.{mangled(first.dtype, first.lanes)}"
    return pure_call(full_name, first.dtype, first.lanes, *values)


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


def concatenated(parts: Sequence[Value]) -> Value:
    """Concatenates vectors of equal length. Their number is a power of two."""
    while len(parts) > 1:
        pairs = zip(parts[::2], parts[1::2], strict=True)
        parts = [a.shuffled(range(2 * a.lanes), b) for a, b in pairs]
    return parts[0]
