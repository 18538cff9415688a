import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.numba.codegen import row_panels, sharing
from tests.backends.numba.reference import matches

pytestmark = pytest.mark.usefixtures("eager_threads")


@pytest.mark.usefixtures("any_target")
def test_every_edge_of_a_tile_from_one_compile():
    def outputs(a, b, transposed, bias):
        return [nn.relu(a @ b + bias), (a * 2) @ transposed.T]

    shapes = ("m", "k"), ("k", "n"), ("n", "k"), ("n",)
    program = matches(outputs, *shapes, m=[0, 1, 5, 6, 103], k=[0, 1, 19], n=[0, 1, 16, 37, 300])
    assert len(program.kernels) == 2


def test_a_k_of_several_blocks():
    shapes = ("m", "k"), ("k", "n"), ("n", "k")
    matches(lambda a, b, c: [a @ b + 1, a @ c.T], *shapes, m=[7, 600], k=[1024, 2051], n=[21])


@pytest.mark.usefixtures("any_target")
def test_blocks_of_a_fixed_k_are_whole_unrolled_steps():
    matches(lambda a, b: a @ b, (12, 644), (644, 8), dtype="float64")


@pytest.mark.parametrize(("m", "k", "n"), [(2, 3, 2), (13, 1100, 10), (12, 16, 88), (31, 9, 53)])
def test_fixed_sizes(m, k, n):
    matches(lambda a, b, c, d: [a @ b, c.T @ d.T], (m, k), (k, n), (k, m), (n, k))


@pytest.mark.usefixtures("any_target")
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_transposed_left_at_every_edge_of_its_copy(dtype):
    shapes, sizes = (
        (("k", "m"), ("k", "n")),
        {"k": [0, 3, 259], "m": [1, 49, 50, 103], "n": [5, 70]},
    )
    program = matches(lambda a, b: a.T @ b, *shapes, dtype=dtype, **sizes)
    assert isinstance(program._executable.main.codes[0].generator._left, row_panels.TransposedPack)


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int16"])
def test_other_dtypes(dtype):
    matches(lambda a, b: a @ b.mT, ("b", "m", 9), ("b", 21, 9), dtype=dtype, b=[0, 3], m=[1, 14])


@pytest.mark.usefixtures("any_target")
def test_several_axes_on_each_side():
    def outputs(x, w):
        y = nn.conv2d(x, w, padding=1)
        return [y, *gx.grad((y * y).sum(), [x, w]).values()]

    matches(outputs, ("n", 3, "h", "w"), (7, 3, 3, 3), n=[2], h=[1, 4], w=[1, 5, 19])


def test_the_number_of_threads_does_not_change_a_bit():
    g, rng = gx.Graph(), np.random.default_rng(0)
    a, b = g.input("a", ("m", "k")), g.input("b", ("k", "n"))
    data = {"a": rng.normal(size=(201, 1500)), "b": rng.normal(size=(1500, 77))}
    first, *others = (g.compile([a @ b, a.sum(0)], threads=n)(data) for n in (1, 2, 5))
    for other in others:
        np.testing.assert_equal(other, first)


def test_a_tall_product_and_a_weights_gradient_shared_by_whole_rows():
    shapes = ("m", 300), (300, 330), ("m", 330)
    matches(lambda x, w, g: [x @ w, x.T @ g], *shapes, threads=2, m=[515, 1100])


def test_whole_rows_go_to_each_thread_only_where_packing_more_repays():
    plain = {"splits_k": False, "copies_left": False, "packs_right": True, "cache_bytes": 1 << 19}
    square = sharing.Problem(
        1, 516, 516, 128, tile_rows=6, tile_columns=64, column_bytes=512, **plain
    )
    assert sharing.unit_of(square, 2) == (192, 174, False)
    for change in {"columns": 515}, {"copies_left": True}, {"packs_right": False}:
        assert sharing.unit_of(square._replace(**change), 2) == (192, 132, True)


def test_a_small_output_that_threads_share_starts_on_a_cache_line():
    g, ones = gx.Graph(), np.ones((128, 128), np.float32)
    program = g.compile(g.input("x", ones.shape) @ ones, threads=2)
    results = [program(ones) for _ in range(16)]
    assert {result.ctypes.data % 64 for result in results} == {0}
