import math

import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import (
    FLOATS,
    agree,
    assert_close,
    compute,
    differentiates,
    refused,
)

SMOOTH = "exp exp2 expm1 sin cos tan arctan sinh cosh tanh arcsinh square negative reciprocal"
ON_UNIT_INTERVAL = "sqrt log log2 log10 log1p arcsin arccos arctanh"
STEPS = "abs sign floor ceil trunc rint round"
TESTS = "isnan isinf isfinite logical_not"
ARITHMETIC = "add subtract multiply maximum minimum floor_divide mod remainder"
COMPARISONS = "equal not_equal less less_equal greater greater_equal"
LOGIC = "logical_and logical_or logical_xor"
BITS = "bitwise_and bitwise_or bitwise_xor"
SPECIAL = np.array([0.0, -0.0, 0.5, -1.5, 2.5, 1, -1, np.inf, -np.inf, np.nan], "float32")


def by_name(*groups):
    names = " ".join(groups).split()
    return [lambda xp, *inputs, name=name: getattr(xp, name)(*inputs) for name in names]


UNARY = [
    *by_name(SMOOTH, ON_UNIT_INTERVAL, STEPS),
    (gx.rsqrt, lambda x: 1 / np.sqrt(x)),
    (gx.erf, np.vectorize(math.erf, otypes=[float])),
]


@pytest.mark.parametrize("dtype", FLOATS)
def test_unary_functions(backend, dtype):
    agree(backend, [*UNARY, *by_name("arccosh", TESTS)], ("n", "m"), dtype=dtype)


def test_unary_functions_of_special_values(backend):
    cases = [*UNARY, *by_name("arccosh", TESTS)]
    agree(backend, cases, ("n",), sizes=[{"n": len(SPECIAL)}], prepare=lambda x: [SPECIAL])


def test_unary_gradients(backend):
    cases = [*UNARY, lambda xp, x: xp.arccosh(x + 1)]
    differentiates(backend, cases, ("n",), prepare=lambda x: [np.array([0.2, 0.45, 0.8])])


BINARY = by_name(ARITHMETIC, COMPARISONS, LOGIC, "divide", "power", "arctan2", "logaddexp")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_binary_functions_broadcast(backend, dtype):
    agree(backend, BINARY, ("n", 1), ("m",), dtype=dtype)


def test_binary_functions_of_special_values(backend):
    sizes = [{"n": len(SPECIAL)}]
    agree(
        backend,
        BINARY,
        ("n", 1),
        ("n",),
        sizes=sizes,
        prepare=lambda a, b: [SPECIAL[:, None], SPECIAL],
    )


def test_binary_gradients(backend):
    cases = [
        *by_name(ARITHMETIC, "divide", "arctan2"),
        lambda xp, a, b: abs(a) ** b,
        lambda xp, a, b: xp.where(a > b, a * a, b),
        lambda xp, a, b: xp.clip(a, b, b + 0.7),
    ]
    differentiates(backend, cases, ("n", 1), ("m",))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int32", "uint64"])
def test_integer_functions(backend, dtype):
    cases = [
        *by_name(ARITHMETIC, COMPARISONS, LOGIC, BITS, "divide"),
        lambda xp, a, b: a ** abs(b),
        lambda xp, a, b: a << abs(b),
        lambda xp, a, b: a >> abs(b),
        lambda xp, a, b: ~a + xp.sign(b) + xp.floor(a),
        lambda xp, a, b: xp.isnan(a) | xp.isinf(a) | ~xp.isfinite(b),
        lambda xp, a, b: xp.round(a, -1),
        lambda xp, a, b: xp.clip(a, 2, 2**70),
    ]
    agree(backend, cases, ("n", "m"), ("m",), dtype=dtype)


def test_bool_functions(backend):
    cases = by_name("add multiply maximum minimum", COMPARISONS, LOGIC, BITS)
    agree(backend, [*cases, lambda xp, a, b: ~a], ("n", "m"), ("m",), dtype="bool")


def test_where_clip_and_round(backend):
    cases = [
        lambda xp, a, b: xp.where(a > 0, a, b),
        lambda xp, a, b: xp.where(b, 1.5, a),
        lambda xp, a, b: xp.clip(a, -0.5, b),
        lambda xp, a, b: xp.clip(a, None, 0),
        lambda xp, a, b: xp.round(a, 2),
    ]
    agree(backend, cases, ("n", "m"), ("m",))


def test_integers_compare_exactly(backend):
    unsigned = np.array([2**63, 2**53 + 1, 0, 2**64 - 1, 5], "uint64")
    signed = np.array([2**63 - 1, 2**53, -1, -1, 5])
    found = compute(backend, lambda a, b: [a == b, a > b, b < 2**70, a > -1], unsigned, signed)
    assert [x.tolist() for x in found] == [
        [False] * 4 + [True],
        [True] * 4 + [False],
        *[[True] * 5] * 2,
    ]


def test_casts_saturate(backend):
    found = compute(backend, lambda x: x.astype("int8"), [1e9, -1e9, np.nan, -2.7])
    assert_close(found, np.array([127, -128, 0, -2], "int8"))


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        ("int64", "float16", "float16"),
        ("int8", "uint8", "int16"),
        ("float16", "bfloat16", "float32"),
        ("bool", "uint8", "uint8"),
        ("float16", 1.5, "float16"),
        ("float32", np.float64(2), "float32"),
        ("int8", [1, 2], "int8"),
        ("int8", 1.5, "float32"),
        ("bool", 1, "int64"),
        ("float32", np.ones(2), "float64"),
    ],
)
def test_promotion(left, right, expected):
    g = gx.Graph()
    a, b = g.input("a", 2, left), g.input("b", 2, right) if isinstance(right, str) else right
    assert (a + b).dtype == (b + a).dtype == expected


def test_bad_operands():
    g = gx.Graph()
    x, i = g.input("x", ("n", 3)), g.input("i", 4, "int8")
    with refused(ValueError, r"add: cannot broadcast f32\[n, 3\] with f32\[4\]"):
        x + i
    with refused(TypeError, r"bitwise_and: is not defined for f32\[n, 3\]"):
        x & x
    with refused(ValueError, "add: an operand holds 300, which does not fit in int8"):
        i + 300
    with refused(ValueError, "multiply: an operand holds .*, which does not fit in int8"):
        i * 2**70
    with refused(ValueError, "power: integers cannot be raised to -1"):
        i**-1
    with refused(TypeError, "exp: needs a tensor"):
        gx.exp(np.ones(3))
    with refused(TypeError, "subtract: an operand must hold real numbers"):
        x - "one"
    with refused(ValueError, "maximum: .* belongs to another graph"):
        gx.maximum(x, gx.Graph().ones(3))
    with refused(TypeError, "astype: unsupported dtype 'complex64'"):
        x.astype("complex64")
    with refused(ValueError, "round: no float has 400 decimals"):
        x.round(400)


def test_a_dim_never_broadcasts_at_a_call(backend):
    g = gx.Graph()
    program = g.compile(g.input("a", "n") + g.input("b", "m"), backend=backend)
    assert program(a=[1, 2], b=[3, 4]).tolist() == [4, 6]
    with refused(ValueError, "add: .*m = 1, n = 2"):
        program(a=[1, 2], b=[3])


def test_logaddexp_does_not_overflow_and_is_smooth_at_a_tie(backend):
    a, b = [1e3, -1e3, np.inf, -np.inf, np.inf], [1e3, 0, np.inf, -np.inf, -np.inf]
    assert_close(compute(backend, gx.logaddexp, a, b), np.logaddexp(a, b))
    pairs = [np.array([0.0, 2, -1]), np.array([0.0, -1, 2])]
    differentiates(backend, by_name("logaddexp"), ("n",), ("n",), prepare=lambda a, b: pairs)
