"""The code for each elementwise primitive. Every one is total: no operand makes it trap."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import partial

from graphcore.backends.numba.codegen import float64_maths, maths, wide_maths
from graphcore.backends.numba.codegen.scalar_calls import library
from graphcore.backends.numba.llvm import storage
from graphcore.backends.numba.llvm.function import Function
from graphcore.backends.numba.llvm.values import Value, alike, greater, intrinsic, lesser, select
from graphcore.errors import BackendError
from graphcore.ir import Op, ops
from graphcore.ir.dtypes import FLOAT32, FLOAT64, UINT32, UINT64, DType
from graphcore.ir.ops.elementwise import THREEFRY_PARITY, THREEFRY_ROTATIONS


def apply(f: Function, op: Op, operands: Sequence[Value], dtype: DType) -> Value:
    """Emits `op`, with its result rounded to `dtype`."""
    if op is ops.cast:
        return storage.cast(operands[0], dtype)
    if op in EXACT:
        return EXACT[op](*operands)
    if op in ROUNDING:
        result = ROUNDING[op](*operands)
    elif function := inline_function(op, operands[0].dtype, f.builder.module.target.fuses):
        result = function(f, *operands)
    elif op in _WITH_LOOPS:
        result = _WITH_LOOPS[op](f, *alike(*operands))
    elif op in LIBRARY:
        result = library(f, op.name, *operands)
    else:
        raise BackendError(f"{op.name}: the numba backend has no code for this op")
    return storage.rounded(result, dtype)


def inline_function(op: Op, dtype: DType, fuses: bool = True) -> Callable[..., Value] | None:
    """Finds `function(f, *operands)`, the vector code of a maths function, if there is any."""
    if dtype == FLOAT32 and op in wide_maths.FUNCTIONS:
        return lambda f, *operands: wide_maths.apply(op, operands)
    if dtype == FLOAT32:
        branchless, trigonometric = maths.BRANCHLESS, maths.TRIGONOMETRIC
    elif dtype == FLOAT64 and fuses:
        branchless, trigonometric = float64_maths.BRANCHLESS, float64_maths.TRIGONOMETRIC
    else:
        return None
    if op in branchless:
        return lambda f, *operands: branchless[op](*operands)
    return trigonometric.get(op)


def _extreme(pick: Callable[[Value, Value], Value], a: Value, b: Value) -> Value:
    """Takes a maximum or minimum. `pick` passes on a NaN in `b`, so a constant had best be `a`."""
    a, b = (b, a) if b.is_never_nan else (a, b)
    picked = pick(a, b)
    if a.dtype.kind != "f" or a.is_never_nan:
        return picked
    # Without the fence LLVM merges the two choices, and loses the CPU's own instruction.
    return select(a.differs(a), a, intrinsic("arithmetic.fence", picked))


def _sign(x: Value) -> Value:
    return select(x > 0, 1, select(x < 0, -1, abs(x)))


def _shift_left(x: Value, by: Value) -> Value:
    return select(_shifts_out(by), 0, x << (by & x.dtype.itemsize * 8 - 1))


def _shift_right(x: Value, by: Value) -> Value:
    last = x.dtype.itemsize * 8 - 1
    return select(_shifts_out(by), x >> last >> 1, x >> (by & last))


def _shifts_out(by: Value) -> Value:
    return by.view(f"u{by.dtype.itemsize}") >= by.dtype.itemsize * 8


def _divmod(f: Function, a: Value, b: Value) -> tuple[Value, Value]:
    """Returns the quotient, rounded down, and the remainder, which has the divisor's sign."""
    if a.dtype.kind == "f":
        return _float_divmod(f, a, b)
    zero = b.equals(0)
    negates = b.equals(-1) if a.dtype.kind == "i" else zero  # The least integer / -1 would trap.
    divisor = select(zero | negates, 1, b)
    rest = a - (quotient := a / divisor) * divisor
    over = rest.differs(0) & ((rest ^ b) < 0)
    quotient = select(negates, -a, select(over, quotient - 1, quotient))
    return select(zero, 0, quotient), select(over, rest + b, rest)


def _float_divmod(f: Function, a: Value, b: Value) -> tuple[Value, Value]:
    rest = library(f, "fmod", a, b)
    over = rest.differs(0) & (rest < 0).differs(b < 0)
    near = (a - rest) / b
    near = select(over, near - 1, near)
    whole = intrinsic("floor", near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    quotient = select(near.equals(0), intrinsic("copysign", 0, a / b), whole)
    rest = select(rest.equals(0), intrinsic("copysign", 0, b), select(over, rest + b, rest))
    return select(b.equals(0), a / b, quotient), rest


def _power(f: Function, base: Value, exponent: Value) -> Value:
    if base.dtype.kind == "f":
        return library(f, "pow", base, exponent)
    negative = exponent < 0
    result, square = f.variable(base.full(1)), f.variable(base)
    left = f.variable(select(negative, exponent & 1, exponent))
    with f.while_(lambda: left.value.differs(0).any()):
        result.value = select((left.value & 1).equals(1), result.value * square.value, result.value)
        square.value *= square.value
        left.value >>= 1
    return select(negative & abs(base).differs(1), 0, result.value)


def _threefry(key: Value, counter: Value) -> Value:
    k0, k1, x0, x1 = (
        (word >> shift).astype(UINT32) for word in (key, counter) for shift in (0, 32)
    )
    keys = k0, k1, k0 ^ k1 ^ THREEFRY_PARITY
    x0, x1 = x0 + k0, x1 + k1
    for block in range(1, 6):
        for bits in THREEFRY_ROTATIONS[(block - 1) % 2]:
            x0 = x0 + x1
            x1 = intrinsic("fshl", x1, x1, bits) ^ x0
        x0, x1 = x0 + keys[block % 3], x1 + (keys[(block + 1) % 3] + block)
    return x0.astype(UINT64) | x1.astype(UINT64) << 32


EXACT: dict[Op, Callable[..., Value]] = {
    ops.copy: lambda x: x,
    ops.neg: operator.neg,
    ops.abs_: abs,
    ops.sign: _sign,
    **{op: partial(intrinsic, op.name) for op in (ops.floor, ops.ceil, ops.rint, ops.trunc)},
    ops.maximum: partial(_extreme, greater),
    ops.minimum: partial(_extreme, lesser),
    ops.equal: Value.equals,
    ops.not_equal: Value.differs,
    ops.less: operator.lt,
    ops.less_equal: operator.le,
    ops.not_: operator.invert,
    ops.and_: operator.and_,
    ops.or_: operator.or_,
    ops.xor: operator.xor,
    ops.shift_left: _shift_left,
    ops.shift_right: _shift_right,
    ops.threefry: _threefry,
    ops.where: select,
}
"""Ops whose result needs no rounding."""

ROUNDING: dict[Op, Callable[..., Value]] = {
    ops.add: operator.add,
    ops.sub: operator.sub,
    ops.mul: operator.mul,
    ops.div: operator.truediv,
    ops.sqrt: partial(intrinsic, "sqrt"),
}

_WITH_LOOPS: dict[Op, Callable[[Function, Value, Value], Value]] = {
    ops.floor_div: lambda f, a, b: _divmod(f, a, b)[0],
    ops.mod: lambda f, a, b: _divmod(f, a, b)[1],
    ops.power: _power,
}

LIBRARY = frozenset(
    {ops.asin, ops.acos, ops.atan, ops.atan2, ops.asinh, ops.acosh, ops.atanh, ops.erfc}
    | {*maths.BRANCHLESS, *maths.TRIGONOMETRIC}
)
"""Ops that the C library has under the same name."""
