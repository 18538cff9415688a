"""Arithmetic, comparisons, logic and casts."""

from __future__ import annotations

from collections.abc import Callable
from functools import reduce

import numpy as np

from graphcore.formats.onnx.call import Call, Rule, Rules
from graphcore.formats.onnx.ops.operands import aligned
from graphcore.formats.onnx.tensors import read_dtype
from graphcore.ir import dtypes
from graphcore.language import functions as fn
from graphcore.language.tensor import Tensor

_SAME_IN_NUMPY: dict[str, Callable[..., Tensor]] = {
    "Abs": fn.abs,
    "Acos": fn.arccos,
    "Acosh": fn.arccosh,
    "Add": fn.add,
    "And": fn.logical_and,
    "Asin": fn.arcsin,
    "Asinh": fn.arcsinh,
    "Atan": fn.arctan,
    "Atanh": fn.arctanh,
    "BitwiseAnd": fn.bitwise_and,
    "BitwiseNot": fn.invert,
    "BitwiseOr": fn.bitwise_or,
    "BitwiseXor": fn.bitwise_xor,
    "Ceil": fn.ceil,
    "Cos": fn.cos,
    "Cosh": fn.cosh,
    "Equal": fn.equal,
    "Exp": fn.exp,
    "Expm1": fn.expm1,
    "Floor": fn.floor,
    "Greater": fn.greater,
    "GreaterOrEqual": fn.greater_equal,
    "IsNaN": fn.isnan,
    "Less": fn.less,
    "LessOrEqual": fn.less_equal,
    "Log1p": fn.log1p,
    "Mul": fn.multiply,
    "Neg": fn.negative,
    "Not": fn.logical_not,
    "Or": fn.logical_or,
    "Reciprocal": fn.reciprocal,
    "Round": fn.rint,
    "Sign": fn.sign,
    "Sin": fn.sin,
    "Sinh": fn.sinh,
    "Sqrt": fn.sqrt,
    "Sub": fn.subtract,
    "Tan": fn.tan,
    "Tanh": fn.tanh,
    "Where": fn.where,
    "Xor": fn.logical_xor,
}


def _broadcasting(function: Callable[..., Tensor]) -> Rule:
    return lambda call, *inputs: function(*aligned(call.op, *inputs))


RULES = Rules({name: _broadcasting(function) for name, function in _SAME_IN_NUMPY.items()})


@RULES.op("Max", "Min", "Sum")
def variadic(call: Call, *inputs: Tensor) -> Tensor:
    combine = {"Max": fn.maximum, "Min": fn.minimum, "Sum": fn.add}[call.op]
    return reduce(combine, aligned(call.op, *inputs))


@RULES.op("Mean")
def mean(call: Call, *inputs: Tensor) -> Tensor:
    return reduce(fn.add, aligned(call.op, *inputs)) / len(inputs)


def _floors_further(a: Tensor, b: Tensor) -> Tensor:
    """Where NumPy's quotient of integers, which rounds down, is one below C's."""
    return ((a < 0) != (b < 0)) & (a % b != 0)


def truncated_quotient(a: Tensor, b: Tensor) -> Tensor:
    return a // b + _floors_further(a, b).astype(a.dtype)


@RULES.op("Div")
def div(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = aligned(call.op, a, b)
    return a / b if dtypes.is_float(a.dtype) else truncated_quotient(a, b)


@RULES.op("Mod")
def mod(call: Call, a: Tensor, b: Tensor) -> Tensor:
    a, b = aligned(call.op, a, b)
    if not call.choice("fmod", 0, 1):
        return a % b
    if dtypes.is_integer(a.dtype):
        return a % b - b * _floors_further(a, b).astype(a.dtype)
    return fn.sign(a) * (abs(a) % abs(b))


@RULES.op("Pow")
def power(call: Call, x: Tensor, exponent: Tensor) -> Tensor:
    """The result has the dtype of the base, whatever that of the exponent."""
    x, exponent = aligned(call.op, x, exponent)
    if dtypes.is_float(x.dtype):
        return (x**exponent).astype(x.dtype)
    if dtypes.is_float(exponent.dtype):
        return (x.astype("float64") ** exponent).astype(x.dtype)
    whole = x ** abs(exponent).astype(x.dtype)
    return fn.where((exponent < 0) & (abs(x) != 1), 0, whole)


@RULES.op("Erf")
def erf(call: Call, x: Tensor) -> Tensor:
    return fn.erf(x).astype(x.dtype)


@RULES.op("BitShift")
def bit_shift(call: Call, x: Tensor, by: Tensor) -> Tensor:
    return x << by if call.choice("direction", "LEFT", "RIGHT") == "LEFT" else x >> by


@RULES.op("IsInf")
def is_inf(call: Call, x: Tensor) -> Tensor:
    above = (x == np.inf) & bool(call["detect_positive"])
    return above | (x == -np.inf) & bool(call["detect_negative"])


@RULES.op("Clip")
def clip(call: Call, x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    return fn.clip(x, call["min"], call["max"]) if call.version < 11 else fn.clip(x, low, high)


@RULES.op("Cast", "CastLike")
def cast(call: Call, x: Tensor, like: Tensor | None = None) -> Tensor:
    """Only a cast from another dtype rounds to 16 bits."""
    dtype = read_dtype(call["to"]) if like is None else like.dtype
    if dtype == x.dtype:
        return x
    wide = call.builder.halves.widened(x)
    return wide if dtype == wide.dtype else wide.astype(dtype)
