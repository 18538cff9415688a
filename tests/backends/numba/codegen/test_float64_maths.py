import numpy as np
import pytest

import graphcore as gx
from benchmarks.accuracy import FLOAT64_FUNCTIONS, HAS_LONG_DOUBLE, worst_float64_error
from graphcore.backends.numba.codegen import arithmetic
from graphcore.backends.numba.llvm.target import host
from graphcore.ir import dtypes, ops

pytestmark = pytest.mark.skipif(not host().fuses, reason="the C library's functions serve")


def compiled(function, *shapes):
    g = gx.Graph()
    inputs = [g.input(f"x{at}", shape, "float64") for at, shape in enumerate(shapes)]
    return g.compile(function(*inputs), inputs=inputs)


@pytest.mark.skipif(not HAS_LONG_DOUBLE, reason="there is nothing more exact to compare with")
@pytest.mark.parametrize("name", FLOAT64_FUNCTIONS)
def test_about_an_ulp_across_the_whole_range(name):
    assert worst_float64_error(name, 16_000).ulp <= (1.3 if name in ("expm1", "erf") else 1)


def test_angles_that_come_closest_to_a_multiple_of_half_pi():
    """They come from the continued fraction of pi, and the answers from mpmath."""
    program = compiled(lambda x: [gx.sin(x), gx.cos(x)], ())
    for angle, exact in {
        45.553093477052: [1, -6.189806365883577e-19],
        364.424747816416: [4.951845092706862e-18, 1],
        14461176.67027838: [-1, -1.6985038298986004e-18],
        28922353.34055676: [3.3970076597972008e-18, -1],
        563416747700.2246: [1, 1.5011223641895818e-17],
    }.items():
        assert program(angle) == exact


def test_results_that_are_exact_come_out_so():
    power = compiled(gx.power, ("n",), ("n",))
    pairs = [(x, y) for x in range(-40, 41) for y in range(54) if abs(x) ** y <= 2**53]
    assert power(*zip(*pairs, strict=True)).tolist() == [x**y for x, y in pairs]
    anything = np.exp(np.random.default_rng(0).uniform(-744, 709, 10_000))
    np.testing.assert_equal(power(anything, np.ones_like(anything)), anything)

    exponents = np.arange(-1074, 1024)
    twos, tens = np.ldexp(1.0, exponents), [float(10**n) for n in range(23)]
    np.testing.assert_equal(power(np.full(len(twos), 2.0), exponents), twos)
    np.testing.assert_equal(compiled(gx.exp2, ("n",))(exponents), twos)
    np.testing.assert_equal(compiled(gx.log2, ("n",))(twos), exponents)
    np.testing.assert_equal(compiled(gx.log10, ("n",))(tens), np.arange(23))


@pytest.mark.usefixtures("any_target")
def test_the_same_bits_in_any_lane_as_in_a_scalar():
    def functions(x):
        return [gx.tanh(x), gx.sin(x), gx.log1p(x), abs(x) ** x]

    values = np.append(np.random.default_rng(0).normal(size=34) * 3, [1e300, -0.0, 1e-310])
    scalar, vector = compiled(functions, ()), compiled(functions, values.shape)
    expected = np.transpose([scalar(x) for x in values])
    for shift in range(9):
        np.testing.assert_equal(vector(np.roll(values, shift)), np.roll(expected, shift, 1))


def test_without_a_fused_multiply_add_the_library_serves():
    assert arithmetic.inline_function(ops.exp, dtypes.FLOAT64, fuses=True)
    assert not arithmetic.inline_function(ops.exp, dtypes.FLOAT64, fuses=False)
    assert arithmetic.inline_function(ops.exp, dtypes.FLOAT32, fuses=False)
