import itertools

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from graphcore.backends.arguments import SIZE_BITS
from graphcore.compilers.kernels import kir
from graphcore.compilers.schedule.schedule import build_schedule
from graphcore.ir import ops
from graphcore.nn.attention import attended
from tests.guard_pages import fenced

pytestmark = pytest.mark.usefixtures("eager_threads")


def with_gradients(y, g, *operands):
    return [y, *gx.vjp(y, operands, g).values()]


def close(function, *shapes, dtype="float32", tolerance=2e-5, backend="numba", **sizes):
    """Compiles once, and compares with the untiled reference at every combination of `sizes`."""
    g, rng = gx.Graph(), np.random.default_rng(0)
    inputs = [g.input(f"x{at}", shape, dtype) for at, shape in enumerate(shapes)]
    outputs = function(*inputs)
    ours, reference = (g.compile(outputs, inputs=inputs, backend=b) for b in (backend, "numpy"))
    for values in itertools.product(*sizes.values()):
        size = dict(zip(sizes, values, strict=True))
        arrays = [rng.normal(size=[size.get(n, n) for n in s]).astype(dtype) for s in shapes]
        for at_end in False, True:
            found = ours(*(fenced(array, at_end) for array in arrays))
            for a, b in zip(found, reference(*arrays), strict=True):
                a, b = np.float64(a), np.float64(b)
                np.testing.assert_allclose(a, b, tolerance, tolerance, err_msg=str(size))
    return ours


@pytest.mark.usefixtures("any_target")
def test_every_edge_of_a_block_from_one_compile():
    def outputs(q, k, v, g):
        return with_gradients(nn.attention(q, k, v, causal=True), g, q, k, v)

    shapes = (4, "n", "d"), (2, "m", "d"), (2, "m", 5), (4, "n", 5)
    program = close(outputs, *shapes, n=[0, 1, 17, 32, 75], m=[0, 1, 48, 101], d=[0, 3, 70])
    tiled = [kernel.ops[-1] for kernel in program.kernels if "attention" in kernel.loops]
    assert tiled == ["attention_forward", "attention_gradient"]


def test_only_the_results_in_use_are_stored():
    g = gx.Graph()
    q, k, v = (g.input(name, (9, 4)) for name in "qkv")
    y = nn.attention(q, k, v)
    dq, dk, dv = gx.vjp(y, [q, k, v], q).values()

    def stores(*outputs):
        kernels = build_schedule(g.compile(outputs).module).kernels
        return [set(x.stores) for k in kernels for x in k.body if isinstance(x, kir.Attention)]

    forward = {"result", "peak", "total"}
    assert stores(y) == [{"result"}]
    assert stores(y, dk) == [forward, {"k"}]
    assert stores(dq, dk, dv) == [forward, {"q", "k", "v"}]


@pytest.mark.parametrize("passes", [[], ["fuse"]])
def test_results_that_are_not_merged(passes, backend):
    """The forward kernel then stores its normalisers alone, and a gradient is taken twice."""
    g, feed = gx.Graph(), {"x": np.random.default_rng(0).normal(size=(2, 70, 4))}
    x, v = g.input("x", (2, 70, 4)), g.constant(feed["x"], "float32")
    dv = gx.vjp(nn.attention(x, x, v), v, x)[v]
    twin = g.core.wrap(ops.result(dv.node.operands[0], index=2))
    found = g.compile([dv, twin, twin.swapaxes(0, 1)], passes=passes, backend=backend)(feed)
    expected = g.compile(dv, backend="numpy")(feed)
    np.testing.assert_allclose([*found[:2], found[2].swapaxes(0, 1)], [expected] * 3, atol=2e-5)


def test_normalisers(backend):
    def outputs(q, k, v):
        operands = nn.attention(q, k, v, causal=True).node.operands
        whole = ops.attention_forward(*operands, causal=True, dropout=False, empty=0.0)
        return [q.graph.core.wrap(x) for x in ops.unpacked(whole)]

    shapes = (2, "n", 5), (2, "m", 5), (2, "m", "e")
    close(outputs, *shapes, n=[1, 70], m=[0, 3, 200], e=[0, 70], backend=backend)


@pytest.mark.parametrize(("n", "m", "d"), [(1, 7, 16), (24, 24, 80), (64, 64, 32), (70, 50, 9)])
def test_fixed_sizes_under_masks(n, m, d):
    def outputs(q, k, v, g, mask, bias):
        y = nn.attention(q, k, v, gx.where(mask > 0, bias, -np.inf))
        return [*with_gradients(y, g, k, bias), nn.attention(q, k, v, mask > -1, causal=True)]

    close(outputs, (2, n, d), (2, m, d), (2, m, d), (2, n, d), (n, m), (2, 1, m))


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("bfloat16", 2e-2)])
def test_other_dtypes(dtype, tolerance):
    def outputs(q, k, g):
        return with_gradients(nn.attention(q, k, k, causal=True), g, q, k)

    close(outputs, (37, 6), (60, 6), (37, 6), dtype=dtype, tolerance=tolerance)


def test_memory_is_linear_in_the_length():
    g = gx.Graph()
    q, k, v = (g.input(name, (2, "n", 16)) for name in "qkv")
    loss = gx.tanh(nn.attention(q, k, v, causal=True)).sum()
    program = g.compile([loss, *gx.grad(loss, [q, k, v]).values()])
    assert program.scratch_bytes(n=16_000) <= 16 * program.scratch_bytes(n=1000)


def test_huge_ties_and_nans():
    g = gx.Graph()
    q, k, v = (
        g.input("q", (3, 1)),
        g.constant([[1.0], [1.0], [-1.0]]),
        g.constant(np.eye(3, dtype="f4")),
    )
    y = nn.attention(q, k, v)
    found, dv = g.compile([y, gx.grad(y[0].sum(), v)[v]])([[3e10], [-3e10], [0]])
    np.testing.assert_allclose(found, [[0.5, 0.5, 0], [0, 0, 1], [1 / 3] * 3], rtol=1e-6)
    np.testing.assert_allclose(dv[:, 0], [0.5, 0.5, 0])
    assert np.isnan(g.compile(y)([[np.nan], [np.inf], [1]])).all(1).tolist() == [True, True, False]


def test_dropout_is_drawn_inside_the_tiles(backend):
    g, rng = gx.Graph(seed=0), np.random.default_rng(0)
    q, k, v = (g.input(name, (2, "n", 8)) for name in "qkv")
    tiled, weights = attended(q, k, v, None, True, None, 0.25)
    ours, written_out = (with_gradients(y, q, q, k, v) for y in (tiled, weights @ v))
    feed = {name: rng.normal(size=(2, 70, 8)) for name in "qkv"}
    found, expected, drawn = g.compile([ours, written_out, weights], backend=backend)(feed)
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert (drawn[:, *np.tril_indices(70)] == 0).mean() == pytest.approx(0.25, abs=0.02)
    assert drawn.sum(-1).mean() == pytest.approx(1, abs=0.05)


def test_a_transformer_block_with_dropout_trains_in_linear_memory():
    g = gx.Graph()
    block = nn.TransformerEncoderLayer(g, 32, 4, 32, batch_first=True)
    loss = gx.tanh(block(g.input("x", (1, "n", 32)), training=True)).sum()
    program = g.compile(list(gx.grad(loss, block.parameters()).values()))
    rounding = 1 + 2 / 2**SIZE_BITS  # Of each block, by the planner.
    assert program.scratch_bytes(n=16_384) <= 16 * rounding * program.scratch_bytes(n=1024)
