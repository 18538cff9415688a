"""Sizes that reach each size of team and of tile, and the edges of each."""

from functools import partial

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.cuda.codegen import generator, matmul, rows
from tests.backends.numba import reference, test_attention
from tests.backends.numba.test_attention import with_gradients

matches = partial(reference.matches, backend="cuda")
close = partial(test_attention.close, backend="cuda")


@pytest.fixture(autouse=True)
def few_blocks(monkeypatch):
    """Makes every block loop over its work, and reuse its shared memory and its workspace."""
    monkeypatch.setattr(generator, "MAX_BLOCKS", 2)
    monkeypatch.setattr(rows, "MAX_WORKSPACE_BYTES", 1)


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "float64"])
def test_packs_that_are_ragged_or_misaligned(dtype):
    def outputs(x, row):
        return [x * row + 1, x[:, ::-1].T, gx.pad(x, 1)[:, 1:] > 0]

    matches(outputs, ("m", "n"), ("n",), dtype=dtype, m=[0, 3], n=[0, 1, 8, 13, 1030])


def test_teams_of_every_size_along_and_across_the_rows():
    def outputs(x):
        return [f(x, axis) for axis in (0, 1) for f in (gx.sum, gx.argmax, gx.cumsum, nn.softmax)]

    matches(outputs, ("m", "n"), m=[1, 3, 70], n=[1, 9, 33, 300, 2100])


@pytest.mark.parametrize("length", [5, 256, 9000])
def test_local_buffers_in_shared_memory_and_in_the_workspace(length):
    program = matches(nn.softmax, (11, length))
    [kernel] = program.kernels
    assert ("workspace +" in kernel.code) == (length == 9000)


def test_local_buffers_of_symbolic_size_are_in_shared_memory_while_they_fit():
    program = matches(nn.softmax, (3, "n"), n=[1, 40, 4096, 4097])
    assert [program.scratch_bytes(n=n) > 0 for n in (40, 4096, 4097)] == [False, False, True]


@pytest.mark.parametrize(("length", "widened"), [(4096, False), (40000, True)])
def test_a_sum_is_widened_only_if_a_thread_has_many_terms(length, widened):
    g = gx.Graph()
    x = g.input("x", (2, length))
    program = g.compile(x / x.sum(1, keepdims=True), backend="cuda")
    assert any("LongSum" in kernel.code for kernel in program.kernels) == widened
    assert program(np.full((2, length), 0.1)) == pytest.approx(1 / length, rel=1e-6)


def test_a_long_sum_is_shared_between_blocks_and_does_not_drift():
    g = gx.Graph()
    program = g.compile(g.input("x", ("n",)).sum(), backend="cuda")
    assert len(program.kernels) == 3
    for count in 0, 7, 10**6:
        assert program(np.full(count, 0.1)) == pytest.approx(count / 10, rel=1e-6)


def test_a_recurrence_over_several_rounds_of_a_team():
    def outputs(x):
        signs = gx.where(x < 0, -1.0, 1.0)
        return list(gx.grad(signs.cumprod(1).sum(), signs).values())

    matches(outputs, (3, "n"), n=[1, 40, 2500])


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
def test_sorting(dtype):
    def outputs(x):
        return [gx.argsort(x), gx.sort(x, 0, descending=True), gx.top_k(x, 1).indices]

    matches(outputs, ("m", "n"), dtype=dtype, m=[1, 5], n=[1, 2, 37, 600])


@pytest.mark.parametrize("dtype", ["float32", "float16", "int8", "int64"])
def test_scatters_whose_indices_repeat(dtype):
    def outputs(x, at, values):
        place = x.at[at.astype("int64")]
        return [place.set(values), place.add(values)]

    matches(outputs, ("m", 3), ("n",), ("n", 3), dtype=dtype, m=[5], n=[0, 1, 300])


@pytest.mark.parametrize(("enough", "dtype"), [(1, "float32"), (1, "float64"), (100, "bfloat16")])
def test_every_tile_from_one_compile(enough, dtype, monkeypatch):
    def outputs(a, b, transposed, bias):
        return [nn.relu(a @ b + bias), (a * 2) @ transposed.T]

    monkeypatch.setattr(matmul, "ENOUGH_TILES", enough)
    shapes = ("m", "k"), ("k", "n"), ("n", "k"), ("n",)
    program = matches(outputs, *shapes, dtype=dtype, m=[0, 1, 5, 40, 131], k=[0, 19], n=[2, 270])
    assert len(program.kernels) == 2


def test_a_convolution_and_its_gradients_are_matrix_products():
    def outputs(x, w):
        y = nn.conv2d(x, w, padding=1)
        return [y, *gx.grad((y * y).sum(), [x, w]).values()]

    program = matches(outputs, (2, 5, 6, 7), (9, 5, 3, 3))
    assert sum("sums.accumulate" in kernel.code for kernel in program.kernels) == 3


def test_attention_at_every_edge_of_a_tile():
    def outputs(q, k, v, g):
        return with_gradients(nn.attention(q, k, v, causal=True), g, q, k, v)

    shapes = (2, "n", "d"), (1, "m", "d"), (1, "m", "e"), (2, "n", "e")
    close(outputs, *shapes, n=[0, 1, 75], m=[0, 1, 130], d=[3, 70], e=[66])


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 3e-3)])
def test_attention_under_masks(dtype, tolerance):
    def outputs(q, k, g, bias):
        return with_gradients(nn.attention(q, k, k, gx.where(bias > -1, bias, -np.inf)), g, q, k)

    close(outputs, (37, 6), (70, 6), (37, 6), (37, 70), dtype=dtype, tolerance=tolerance)
