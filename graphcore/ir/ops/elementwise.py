"""Ops that compute each element from the same element of their operands.

The operands share one shape: broadcasting and promotion are nodes of their own. In a derivative,
`g` is the result's gradient and `y` the result. A rule reads `y` in place of an operand where it
can, so that the operand is freed early.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from graphcore.errors import DTypeError, ShapeError
from graphcore.ir import dtypes
from graphcore.ir.dtypes import BOOL, UINT32, UINT64, Array, DType
from graphcore.ir.node import Node
from graphcore.ir.op import Cotangents, Kind, Op
from graphcore.ir.ops.sources import filled
from graphcore.ir.spec import TensorSpec

FLOATS, INTEGERS, NUMBERS, BITS, ANY = "f", "iu", "iuf", "biu", "biuf"
_NAMES = {FLOATS: "floats", INTEGERS: "integers", NUMBERS: "numbers", BITS: "integers or bools"}


class Elementwise(Op):
    """An op on operands of one shape. A Python number stands for a `full` like its neighbour."""

    dtype_kinds = ANY
    """The kinds of dtype that it takes."""
    result_dtype: DType | None = None
    """That of its result, if it is always the same."""

    def __call__(self, *operands: Any, **attrs: Any) -> Node:
        nodes = [x for x in operands if isinstance(x, Node)]
        if len(nodes) < len(operands):
            if not nodes:
                raise DTypeError(f"{self.name}: needs an operand that is more than a number")
            nodes = [x if isinstance(x, Node) else filled(nodes[-1].spec, x) for x in operands]
        return super().__call__(*nodes, **attrs)


def _elementwise(**flags: Any) -> Callable[..., Elementwise]:
    return partial(Elementwise, kind=Kind.ELEMENTWISE, **flags)


def _check_alike(name: str, first: TensorSpec, *others: TensorSpec) -> None:
    for other in others:
        if other is not first and other != first:
            error = ShapeError if other.shape != first.shape else DTypeError
            raise error(f"{name}: the operands {first} and {other} differ")


def check_dtype(name: str, spec: TensorSpec, kinds: str) -> None:
    if dtypes.kind(spec.dtype) not in kinds:
        raise DTypeError(f"{name}: needs {_NAMES[kinds]}, but got {spec}")


def uniform_type_rule(
    name: str, arity: int, kinds: str, result: DType | None = None
) -> Callable[..., TensorSpec]:
    """The rule of an op whose operands share one spec, as its result does but for `result`."""

    def type_rule(*specs: TensorSpec) -> TensorSpec:
        if len(specs) != arity:
            raise DTypeError(f"{name}: takes {arity} operands, not {len(specs)}")
        _check_alike(name, *specs)
        check_dtype(name, specs[0], kinds)
        return specs[0] if result is None else TensorSpec(specs[0].shape, result)

    return type_rule


def _define(
    name: str,
    arity: int,
    kinds: str,
    function: Callable[..., Any],
    derivative: Callable[..., Cotangents] | None = None,
    result: DType | None = None,
    **flags: bool,
) -> Elementwise:
    op = Elementwise(uniform_type_rule(name, arity, kinds, result), Kind.ELEMENTWISE, name, **flags)
    op.dtype_kinds, op.result_dtype, op.differentiate = kinds, result, derivative
    op.evaluation(
        lambda *arrays: function(
            *(x.astype(dtypes.compute_dtype(x.dtype), copy=False) for x in arrays)
        )
    )
    return op


def _flat(g: Node, y: Node, *operands: Node) -> Cotangents:
    """The derivative of a step function."""
    return [filled(g.spec, 0)] * len(operands)


def _power(base: Array, exponent: Array) -> Array:
    if not dtypes.is_integer(base.dtype):
        # Spread out, since NumPy takes a square root for a scalar 0.5, which differs at -inf. In
        # float64, since its float32 power is an ulp out on some CPUs.
        spread = np.array(exponent, np.float64, ndmin=1)
        return np.asarray(np.power(base, spread).reshape(base.shape))
    reciprocal = np.where((base == 1) | (base == -1), np.power(base, exponent & 1), 0)
    return np.where(exponent < 0, reciprocal, np.power(base, np.maximum(exponent, 0)))


def _power_derivative(g: Node, y: Node, base: Node, exponent: Node) -> Cotangents:
    lowered = power(base, where(equal(exponent, 0), 1, exponent - 1))
    flat_in_exponent = equal(base, 0) & (exponent >= 0)
    return g * (exponent * lowered), g * (y * log(where(flat_in_exponent, 1, base)))


def _maximum_derivative(g: Node, y: Node, a: Node, b: Node) -> tuple[Node, Node]:
    """Gives the gradient to the greater operand, or half to each at a tie."""
    share = where(equal(a, b), g * 0.5, g)
    return where(a < b, 0, share), where(b < a, 0, share)


def _minimum_derivative(g: Node, y: Node, a: Node, b: Node) -> Cotangents:
    return _maximum_derivative(g, y, b, a)


def _atan2_derivative(g: Node, y: Node, a: Node, b: Node) -> Cotangents:
    scale = g / (a * a + b * b)
    return scale * b, -(scale * a)


THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
THREEFRY_PARITY = 0x1BD11BDA


_LN2, _LN10, _ERF_SLOPE = math.log(2), math.log(10), 2 / math.sqrt(math.pi)

# Derivatives name these before they are defined.
sign: Elementwise
equal: Elementwise
cos: Elementwise
cosh: Elementwise

copy = _define(
    "copy", 1, ANY, np.copy, lambda g, y, x: g, cheap=True, linear=True, keeps_values=True
)
neg = _define("neg", 1, NUMBERS, np.negative, lambda g, y, x: -g, cheap=True, linear=True)
abs_ = _define("abs", 1, NUMBERS, np.abs, lambda g, y, x: g * sign(x), cheap=True)
sign = _define("sign", 1, NUMBERS, np.sign, _flat)
floor = _define("floor", 1, FLOATS, np.floor, _flat)
ceil = _define("ceil", 1, FLOATS, np.ceil, _flat)
rint = _define("rint", 1, FLOATS, np.rint, _flat)
trunc = _define("trunc", 1, FLOATS, np.trunc, _flat)

add = _define(
    "add", 2, NUMBERS, np.add, lambda g, y, a, b: (g, g), cheap=True, commutative=True, linear=True
)
sub = _define("sub", 2, NUMBERS, np.subtract, lambda g, y, a, b: (g, -g), cheap=True, linear=True)
mul = _define(
    "mul", 2, NUMBERS, np.multiply, lambda g, y, a, b: (g * b, g * a), cheap=True, commutative=True
)
div = _define("div", 2, FLOATS, np.divide, lambda g, y, a, b: (g / b, -(g * (y / b))))
floor_div = _define("floor_div", 2, NUMBERS, np.floor_divide, _flat)
mod = _define("mod", 2, NUMBERS, np.mod, lambda g, y, a, b: (g, -(g * floor_div(a, b))))
power = _define("power", 2, NUMBERS, _power, _power_derivative)
maximum = _define("maximum", 2, ANY, np.maximum, _maximum_derivative, cheap=True, idempotent=True)
minimum = _define("minimum", 2, ANY, np.minimum, _minimum_derivative, cheap=True, idempotent=True)

sqrt = _define("sqrt", 1, FLOATS, np.sqrt, lambda g, y, x: g / (y * 2))
exp = _define("exp", 1, FLOATS, np.exp, lambda g, y, x: g * y)
exp2 = _define("exp2", 1, FLOATS, np.exp2, lambda g, y, x: g * (y * _LN2))
expm1 = _define("expm1", 1, FLOATS, np.expm1, lambda g, y, x: g * (y + 1))
log = _define("log", 1, FLOATS, np.log, lambda g, y, x: g / x)
log2 = _define("log2", 1, FLOATS, np.log2, lambda g, y, x: g / (x * _LN2))
log10 = _define("log10", 1, FLOATS, np.log10, lambda g, y, x: g / (x * _LN10))
log1p = _define("log1p", 1, FLOATS, np.log1p, lambda g, y, x: g / (x + 1))
sin = _define("sin", 1, FLOATS, np.sin, lambda g, y, x: g * cos(x))
cos = _define("cos", 1, FLOATS, np.cos, lambda g, y, x: -(g * sin(x)))
tan = _define("tan", 1, FLOATS, np.tan, lambda g, y, x: g * (1 + y * y))
asin = _define("asin", 1, FLOATS, np.arcsin, lambda g, y, x: g / sqrt((1 - x) * (1 + x)))
acos = _define("acos", 1, FLOATS, np.arccos, lambda g, y, x: -g / sqrt((1 - x) * (1 + x)))
atan = _define("atan", 1, FLOATS, np.arctan, lambda g, y, x: g / (1 + x * x))
atan2 = _define("atan2", 2, FLOATS, np.arctan2, _atan2_derivative)
sinh = _define("sinh", 1, FLOATS, np.sinh, lambda g, y, x: g * cosh(x))
cosh = _define("cosh", 1, FLOATS, np.cosh, lambda g, y, x: g * sinh(x))
tanh = _define("tanh", 1, FLOATS, np.tanh, lambda g, y, x: g * (1 - y * y))
asinh = _define("asinh", 1, FLOATS, np.arcsinh, lambda g, y, x: g / cosh(y))
acosh = _define("acosh", 1, FLOATS, np.arccosh, lambda g, y, x: g / sinh(y))
atanh = _define("atanh", 1, FLOATS, np.arctanh, lambda g, y, x: g / ((1 - x) * (1 + x)))
_erf = np.vectorize(math.erf, otypes=[np.float64])
erf = _define("erf", 1, FLOATS, _erf, lambda g, y, x: g * (exp(-(x * x)) * _ERF_SLOPE))
_erfc = np.vectorize(math.erfc, otypes=[np.float64])
erfc = _define("erfc", 1, FLOATS, _erfc, lambda g, y, x: g * (exp(-(x * x)) * -_ERF_SLOPE))

equal = _define("equal", 2, ANY, np.equal, result=BOOL, cheap=True, commutative=True)
not_equal = _define("not_equal", 2, ANY, np.not_equal, result=BOOL, cheap=True, commutative=True)
less = _define("less", 2, ANY, np.less, result=BOOL, cheap=True)
less_equal = _define("less_equal", 2, ANY, np.less_equal, result=BOOL, cheap=True)

not_ = _define("not", 1, BITS, np.invert, cheap=True)
and_ = _define("and", 2, BITS, np.bitwise_and, cheap=True, commutative=True, idempotent=True)
or_ = _define("or", 2, BITS, np.bitwise_or, cheap=True, commutative=True, idempotent=True)
xor = _define("xor", 2, BITS, np.bitwise_xor, commutative=True)
shift_left = _define("shift_left", 2, INTEGERS, np.left_shift)
shift_right = _define("shift_right", 2, INTEGERS, np.right_shift)


@_elementwise()
def threefry(key: TensorSpec, counter: TensorSpec) -> TensorSpec:
    """64 random bits for each pair of a key and a counter."""
    _check_alike("threefry", TensorSpec(key.shape, UINT64), key, counter)
    return key


@threefry.evaluation
def _(key: Array, counter: Array) -> Array:
    """Threefry-2x32 with 20 rounds (Salmon et al., 2011). The low word of a pair comes first."""
    k0, k1, x0, x1 = (
        (word >> shift).astype(UINT32) for word in (key, counter) for shift in (0, 32)
    )
    keys = k0, k1, k0 ^ k1 ^ THREEFRY_PARITY
    x0, x1 = x0 + k0, x1 + k1
    for block in range(1, 6):
        for bits in THREEFRY_ROTATIONS[(block - 1) % 2]:
            x0 = x0 + x1
            x1 = ((x1 << bits) | (x1 >> (32 - bits))) ^ x0
        x0, x1 = x0 + keys[block % 3], x1 + keys[(block + 1) % 3] + block
    return np.asarray(x0.astype(UINT64) | (x1.astype(UINT64) << 32))


@_elementwise(cheap=True)
def where(condition: TensorSpec, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    """`a` where the condition holds, else `b`."""
    _check_alike("where", a, b)
    _check_alike("where", condition, TensorSpec(a.shape, BOOL))
    return a


where.evaluation(np.where)
where.derivative(
    lambda g, y, condition, a, b: (None, where(condition, g, 0), where(condition, 0, g))
)


@_elementwise(cheap=True, keeps_values=True)
def cast(x: TensorSpec, *, dtype: DType) -> TensorSpec:
    """`x` in another dtype, converted as `dtypes.convert` describes."""
    return TensorSpec(x.shape, dtype)


cast.evaluation(dtypes.convert)
cast.derivative(lambda g, y, x, dtype: cast(g, dtype=x.dtype))


def converted(x: Node, dtype: DType) -> Node:
    """`x` in `dtype`, with a `cast` only if it needs one."""
    return x if x.dtype == dtype else cast(x, dtype=dtype)


def upcast(x: Node) -> Node:
    """`x` in the dtype that it computes in: float32, if it is a 16-bit float."""
    return converted(x, dtypes.compute_dtype(x.dtype))


def is_widening(node: Node) -> bool:
    return node.op is cast and node.operands[0].dtype.itemsize < node.dtype.itemsize
