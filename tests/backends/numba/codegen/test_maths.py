import numpy as np
import pytest

import graphcore as gx
from benchmarks.accuracy import FUNCTIONS, worst_error
from graphcore.ir import dtypes


@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_ulp_across_the_whole_range(name):
    assert worst_error(name, stride=8191).ulp <= 4


def test_exp_of_what_cannot_be_positive():
    g = gx.Graph()
    x = g.input("x", ("n",))
    data = np.float32([*np.linspace(-110, 110, 10_001), -0.0, np.inf, -np.inf, np.nan])
    found = g.compile([gx.exp(-abs(x)), gx.exp(-x * x), gx.exp(x * x * -0.5)])(data)
    for values, argument in zip(found, [-abs(data), -data * data, data * data * -0.5], strict=True):
        np.testing.assert_allclose(values, np.exp(np.float64(argument)), rtol=3e-7, atol=3e-45)


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("dtype", [dtypes.FLOAT16, dtypes.BFLOAT16])
def test_halves_convert_exactly(dtype):
    g = gx.Graph()
    half, single = g.input("half", ("n",), dtype), g.input("single", ("m",))
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        exact = every.astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        near = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        near = np.append(near, np.float32([65519, 65520, 3.4e38, 1e-45]))
        wide, narrow = g.compile([half.astype("float32"), single.astype(dtype)])(
            half=every, single=near
        )
        np.testing.assert_equal(wide, exact)
        np.testing.assert_equal(narrow.astype(np.float32), near.astype(dtype).astype(np.float32))


@pytest.mark.parametrize("name", ["arcsin", "arccos"])
@pytest.mark.parametrize("shape", [(), (19,)])
def test_a_float16_result_that_is_worked_out_in_float64(name, shape):
    g = gx.Graph()
    x, data = g.input("x", shape, "float16"), np.full(shape, -0.75, np.float16)
    found = g.compile(getattr(gx, name)(x))(data)
    np.testing.assert_equal(found, np.float16(getattr(np, name)(-0.75)))


def test_a_float64_rounds_once_to_float16():
    g = gx.Graph()
    program = g.compile(g.input("x", (2,), "float64").astype("float16"))
    assert program([1 + 2**-11 + 2**-40, 1 + 2**-11]).tolist() == [1 + 2**-10, 1]


@pytest.mark.parametrize("name", ["power", "arctan2"])
def test_functions_of_two_operands_are_within_an_ulp(name):
    g, rng = gx.Graph(), np.random.default_rng(0)
    special = np.float32([0, 1, 2, 3, 0.5, 1e-45, 3e38, 2**24 + 2, 1 + 2**-23, np.inf, np.nan])
    special = np.concatenate([special, -special])
    anywhere = rng.integers(1 << 32, size=(2, 200_000), dtype=np.uint32).view(np.float32)
    modest = np.float32(rng.normal(size=(2, 200_000)) * 10)
    grid = np.reshape(np.meshgrid(special, special), (2, -1))
    a, b = np.concatenate([grid, anywhere, modest, modest.round()], 1)
    found = g.compile(getattr(gx, name)(g.input("a", ("n",)), g.input("b", ("n",))))(a=a, b=b)
    with np.errstate(all="ignore"):
        exact = np.float32(getattr(np, name)(np.float64(a), np.float64(b)))
    np.testing.assert_allclose(found, exact, rtol=2**-23, atol=2e-45)
    assert (np.signbit(found) == np.signbit(exact))[~np.isnan(exact)].all()
    assert (found != exact)[~np.isnan(exact)].mean() < 1e-2


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint32", "uint64", "int32"])
def test_a_nan_becomes_the_integer_0_even_where_the_sign_is_known(dtype):
    g = gx.Graph()
    x = g.input("x", ("n",))
    signed = gx.maximum(x, 0), gx.minimum(x, 0), abs(x), x * x
    program = g.compile([each.astype(dtype) for each in signed])
    assert not np.any(program(np.full(77, np.nan, np.float32)))
