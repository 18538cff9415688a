"""Kernels that differ only in a size, an offset or a number share their machine code."""

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.backends.numba.reference import matches


def compiled(program):
    """How many functions its kernels are."""
    return len(set(program._executable.main._loaded))


def routines(program):
    return {
        name for code in program._executable.main.codes for name in code.emitted.listing.routines
    }


def test_an_lstm_with_a_symbolic_batch():
    g = gx.Graph(seed=0)
    y, _ = nn.LSTM(g, 3, 5, batch_first=True)(g.input("x", ("batch", 40, 3)))
    program, x = g.compile(y), np.random.default_rng(0).normal(size=(2, 40, 3))
    np.testing.assert_allclose(program(x), y.eval(x), atol=1e-5)
    assert compiled(program) <= 8


@pytest.mark.parametrize("dtype", ["float32", "float64", "bfloat16", "int8", "int64"])
@pytest.mark.parametrize(
    "function",
    [gx.add, gx.multiply, gx.maximum, gx.less, lambda x, n: gx.clip(x, -n, n)],
    ids=["add", "multiply", "maximum", "less", "clip"],
)
def test_outputs_that_differ_in_one_number(function, dtype):
    numbers = 3, 5, 7, 11, 13
    program = matches(lambda x: [function(x * 9, n) for n in numbers], ("n",), dtype=dtype, n=[37])
    assert compiled(program) == 1


def test_a_parameter_keeps_every_bit_of_its_number():
    numbers = [2**63 - 1, -(2**63), -5, 2**32 + 3]
    g = gx.Graph()
    whole, real = g.input("whole", (), "int64"), g.input("real", (), "float64")
    program = g.compile([*(whole + n for n in numbers), real + 5e-324, real - 0.1])
    assert program(whole=0, real=0) == [*numbers, 5e-324, -0.1]


def test_a_stride_that_overflows_where_it_is_never_used():
    matches(lambda x: x[:: 2**61] * 3, ("n", 8), n=[0, 3])


def test_a_nan_passes_a_bound_that_is_a_parameter():
    g = gx.Graph()
    x = g.input("x", (3,))
    program = g.compile([gx.maximum(x, 3), gx.minimum(3, x), gx.clip(x, 2, 3)])
    expected = [[np.nan, 3, 5], [np.nan, 1, 3], [np.nan, 2, 3]]
    np.testing.assert_array_equal(program([np.nan, 1, 5]), expected)


@pytest.mark.parametrize("axis", [0, 1])
def test_a_concatenation_of_inputs_with_a_dim_each(axis):
    shapes = [(f"n{at}", 3)[:: 1 - 2 * axis] for at in range(20)]
    sizes = {f"n{at}": [at % 7] for at in range(20)}
    assert compiled(matches(lambda *xs: gx.concatenate(xs, axis), *shapes, **sizes)) <= 2


def test_fixed_sizes_of_one_class():
    shapes = (4096,), (6400,), (64 * 1001,)
    assert compiled(matches(lambda *xs: [x * x for x in xs], *shapes)) == 1
    shapes = (30, 48), (48, 128), (60, 80), (80, 192)  # Whole tiles, of 5 rows or of 6.
    assert compiled(matches(lambda a, b, c, d: [a @ b, c @ d], *shapes)) == 1


def test_a_matmul_a_convolution_and_attention_call_the_microkernel():
    g = gx.Graph()
    x, w = g.input("x", (2, 24, 40, 40)), g.input("w", (64, 24, 5, 5))
    for y in x @ x, nn.conv2d(x, w), nn.attention(x, x, x):
        assert any(name.startswith("fma_") for name in routines(g.compile(y)))
