import math
from math import exp

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import graphcore as gx
from graphcore.errors import UsageError


@gx.scalar_op(gradient=lambda g, y, a, b: (g * a / y, g * b / y))
def hypot(a, b):
    return math.sqrt(a * a + b * b)


@gx.scalar_op(integers=True)
def midpoint(a, b):
    return (a + b) // 2


@gx.custom_gradient(lambda g, y, x, step=1: g / step)
def quantize(x, step=1):
    return gx.rint(x / step)


def test_stop_gradient_keeps_the_value_and_drops_the_gradient():
    x = gx.Graph().input("x", ())
    y = x * gx.stop_gradient(x * x)
    assert (y.eval(x=3), gx.grad(y, x)[x].eval(x=3)) == (27, 9)


def test_a_custom_gradient_replaces_the_usual_one(backend):
    g = gx.Graph()
    x = g.input("x", "n")
    y = quantize(x * 3, step=2)
    program = g.compile([y, gx.grad((y * y).sum(), x)[x]], backend=backend)
    assert_array_equal(program([0.9, 2.1]), [[1, 3], [3, 9]])


def test_a_custom_gradient_may_skip_operands_and_differentiates_again():
    @gx.custom_gradient(lambda g, y, x, power: (g * power * y / x, None))
    def raised(x, power):
        return gx.exp(gx.log(x) * power)

    gx.check_gradients(raised, [0.5, 2.0], [2, 3], order=3, backend="numpy")


def test_a_captured_tensor_keeps_its_ordinary_gradient():
    g = gx.Graph()
    x = g.input("x", ())
    scale = x * x
    y = gx.custom_gradient(lambda g, y, x: g * 100)(lambda x: x * scale)(x)
    grads = gx.grad(y, [x, scale])
    assert (grads[scale].eval(x=3), grads[x].eval(x=3)) == (3, 118)


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda g, y, x: (g, g), "one value for each of its 1 operands, but gave 2"),
        (lambda g, y, x: g.sum(), r"gradient of mine gave f32\[\] for an operand of f32\[2\]"),
        (lambda g, y, x: gx.Graph().ones(2), "gradient of mine: .* belongs to another graph"),
        (lambda g, y, x: "g", "gradient of mine: .* must hold real numbers"),
    ],
)
def test_a_gradient_that_does_not_fit_is_named(rule, message):
    @gx.custom_gradient(rule)
    def mine(x):
        return x * 2

    x = gx.Graph().input("x", 2)
    with pytest.raises(gx.GraphError, match=message):
        gx.grad(mine(x).sum(), x)


def test_a_scalar_op_broadcasts_and_promotes(backend):
    g = gx.Graph()
    x, i = g.input("x", ("n", 1)), g.input("i", 2, "int8")
    outputs = [hypot(x, i), hypot(4, i), hypot(x.astype("float16"), 400), midpoint(i, 127)]
    table, row, half, middle = g.compile(outputs, backend=backend)(x=[[0], [300]], i=[3, -125])
    assert_allclose(table, np.hypot([[0], [300]], [3, -125]), rtol=1e-6)
    assert (row[0], row.dtype) == (5, np.float32)
    assert_array_equal(half, np.float16([[400], [500]]), strict=True)
    assert_array_equal(middle, np.int8([65, 1]), strict=True)


@pytest.mark.parametrize("size", [0, 1, 19])
def test_a_scalar_op_has_the_users_gradient(backend, size):
    a, b = np.linspace(1, 2, size), 0.5
    gx.check_gradients(hypot, a, b, order=2, backend=backend, shapes=["n", ()])


def test_scalar_ops_are_not_confused_by_their_names(backend):
    def exp(x):
        return x + 1

    first, second = gx.scalar_op(lambda x: x * 2), gx.scalar_op(lambda x: x * 3)
    g = gx.Graph()
    x = g.input("x", ())
    outputs = [first(x), second(x), gx.scalar_op(exp)(x), gx.exp(x - 1), first(g.constant(4.0))]
    assert g.compile(outputs, backend=backend)(1) == [2, 3, 2, 1, 8]


def test_a_scalar_op_that_raises_changes_no_variable(backend):
    @gx.scalar_op
    def positive(x):
        if x <= 0:
            raise ValueError("not positive")
        return x

    g = gx.Graph()
    calls = g.state("calls", 0)
    program = g.compile(positive(g.input("x", "n")), updates={calls: calls + 1}, backend=backend)
    assert program([1, 2]).tolist() == [1, 2]
    with pytest.raises(gx.GraphError, match=r"positive\(-2.0\) raised ValueError: not positive"):
        program([1, -2])
    assert calls.get() == 1


@pytest.mark.parametrize(("dtype", "shown"), [("float16", "7.0, 5.0"), ("int8", "7, 5")])
def test_a_scalar_op_that_raises_gives_its_operands_and_its_exception(backend, dtype, shown):
    @gx.scalar_op(integers=True)
    def at_most(x, limit):
        if x > limit:
            raise OverflowError(f"{int(x)} is too much")
        return x

    g = gx.Graph()
    program = g.compile(at_most(g.input("x", "n", dtype), 5).sum(), backend=backend)
    message = rf"at_most\({shown}\) raised OverflowError: 7 is too much"
    for at in 0, 70, 98:
        with pytest.raises(gx.GraphError, match=message) as caught:
            program(np.array([0] * at + [7] + [6] * (98 - at), dtype))
        assert isinstance(caught.value.__cause__, OverflowError)
    assert program([5, 1]) == 6


def test_math_in_a_scalar_op_gives_nan_or_an_infinity_outside_its_domain(backend):
    root = math.sqrt

    @gx.scalar_op
    def outside(case):
        zero = case - case
        if case < 4:
            return (math.log(zero), root(zero - 1), exp(zero + 1e4), math.acos(zero + 2))[int(case)]
        others = 1 / math.sin(zero), math.gamma(zero), math.pow(zero - 1, zero + 0.5)
        return others[int(case) - 4]

    g = gx.Graph()
    found = g.compile(outside(g.input("case", "n", "float64")), backend=backend)(np.arange(7))
    assert_array_equal(found, [-np.inf, np.nan, np.inf, np.nan, np.inf, np.inf, np.nan])


def test_a_scalar_op_may_use_numbas_runtime(backend):
    table = np.arange(200_000.0)  # Too large for Numba to copy into the code.

    @gx.scalar_op
    def tally(x):
        return np.arange(int(x)).sum() + table[int(x)] + math.gamma(x)

    g = gx.Graph()
    assert g.compile(tally(g.input("x", "n")), backend=backend)([1, 4]).tolist() == [2, 16]


def test_a_scalar_op_with_no_gradient_says_so_only_if_one_is_needed():
    x = gx.Graph().input("x", ())
    assert gx.grad(x * gx.stop_gradient(midpoint(x, 6)), x)[x].eval(x=2) == 4
    with pytest.raises(UsageError, match="'midpoint' has no derivative; give `scalar_op` a"):
        gx.grad(midpoint(x, 6), x)


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda x: gx.scalar_op(np.exp), "needs a plain Python function"),
        (lambda x: gx.scalar_op(lambda *xs: 0), "by position and with no defaults"),
        (lambda x: gx.scalar_op(lambda a, b=1: 0), "by position and with no defaults"),
        (lambda x: gx.scalar_op(lambda a: a, gradient=1), "the gradient must be a function"),
        (lambda x: gx.scalar_op(lambda a: None)(x).eval(x=1), r"\(1.0\) must give a number"),
        (lambda x: hypot(x), "hypot: takes 2 operands, not 1"),
        (lambda x: hypot(3, 4), "hypot: needs a tensor"),
        (lambda x: midpoint(x > 0, x > 1), r"midpoint: needs numbers, but got bool\[\]"),
        (lambda x: quantize(x, 2), "quantize: needs a tensor, not int"),
        (lambda x: gx.custom_gradient(gx.exp)(x), "give it the derivative"),
        (lambda x: gx.custom_gradient(len)(lambda x: (x, x))(x), "needs a tensor, not tuple"),
        (lambda x: gx.stop_gradient(1.0), "stop_gradient: needs a tensor"),
    ],
)
def test_misuse(use, message):
    with pytest.raises(gx.DTypeError, match=message):
        use(gx.Graph().input("x", ()))
