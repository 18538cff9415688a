"""The faults that tensor compilers are known for, each with its right value.

Every value is fed, so that folding cannot stand in for a kernel.
"""

from functools import partial

import numpy as np
import pytest
from numpy import inf, nan

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import compute, refused


@pytest.fixture(params=[None, []], ids=["optimised", "plain"])
def options(request, backend):
    return {"backend": backend, "passes": request.param}


@pytest.fixture
def run(options):
    return partial(compute, options["backend"], passes=options["passes"])


def grad(function):
    return lambda x: gx.grad(function(x).sum(), x)[x]


def int32(*values):
    return np.array(values, "int32")


EXACT = {
    "times zero": (lambda x: x * 0, [[inf, nan, -3]], [nan, nan, -0.0]),
    "log of exp": (lambda x: gx.log(gx.exp(x)), [[100.0, -200]], [inf, -inf]),
    "through float16": (
        lambda x: x.astype("float16").astype("float32"),
        [[2049, 1e5]],
        [2048, inf],
    ),
    "unsigned min": (gx.min, [np.array([3, 0, 7], "uint8")], 0),
    "softmax of a product": (lambda x: nn.softmax(x * 0.7), [[3e10, 1e10, 2e10]], [1, 0, 0]),
    "max of a product": (grad(lambda x: gx.max(x * 0.7)), [[1.1, 3.3]], [0, 0.7]),
    "padded reciprocal": (lambda x: gx.pad(1 / x, 1), [[2.0, 4]], [0, 0.5, 0.25, 0]),
    "pooled padding": (lambda x: nn.max_pool1d(gx.pad(x, 1)[None], 2)[0], [[-3.0, -1]], [0, 0]),
    "argmax of a view": (lambda x: x.T.argmax(), [[[0.0, 1, 9], [3, 4, 5]]], 4),
    "signed zeros as keys": (
        lambda x: gx.stack([1 / (x + 0.0), 1 / (x + -0.0)]),
        [-0.0],
        [inf, -inf],
    ),
    "tied max": (grad(gx.max), [[5.0, 5, 1]], [0.5, 0.5, 0]),
    "maximum at a tie": (grad(lambda x: gx.maximum(x, 0)), [0.0], 0.5),
    "relu at 0": (grad(nn.relu), [0.0], 0),
    "abs at 0": (grad(abs), [0.0], 0),
    "prod with a zero": (grad(gx.prod), [[4.0, 0, 5]], [0, 20, 0]),
    "square at 0 and below": (grad(lambda x: x**2), [[0.0, -3]], [0, -6]),
    "far tail of sigmoid": (grad(nn.sigmoid), [-120.0], 0),
    "repeated indices": (grad(lambda x: x[[2, 0, 2, 2]]), [[1.0, 2, 3]], [1, 0, 3]),
    "masked softmax": (nn.softmax, [[-inf] * 16 + [0, 0]], [0] * 16 + [0.5, 0.5]),
    "every key masked": (
        lambda x, mask: nn.attention(x, x, x, mask),
        [[[[1.0, 2], [3, 4]]], [False, False]],
        [[[0, 0], [0, 0]]],
    ),
    "masked class": (grad(lambda x: nn.cross_entropy(x, [0])), [[[0, -inf, 0]]], [[-0.5, 0, 0.5]]),
    "float16 sum": (gx.sum, [np.ones(4096, "float16")], 4096),
    "unused lanes": (gx.max, [[-5.0] * 17], -5),
    "max of nan": (gx.max, [[1, nan, 7]], nan),
    "argmax of nan": (gx.argmax, [[1, nan, 7]], 1),
    "relu of nan": (nn.relu, [nan], nan),
    "empty matmul": (gx.matmul, [np.ones((2, 0), "f"), np.ones((0, 3), "f")], np.zeros((2, 3))),
    "empty sum": (gx.sum, [[]], 0),
    "empty mean": (gx.mean, [[]], nan),
    "floor division": (gx.floor_divide, [[-9, 9], [4, -4]], [-3, -3]),
    "modulo": (gx.mod, [[-9, 9], [4, -4]], [3, -3]),
    "trapping division": (gx.floor_divide, [int32(7, -(2**31)), int32(0, -1)], [0, -(2**31)]),
    "trapping modulo": (gx.mod, [int32(7, -(2**31)), int32(0, -1)], [0, 0]),
    "negative index": (lambda x, i: x[i], [[1.0, 2, 3], -1], 3),
}
CLOSE = {
    "masked class": (lambda x: nn.cross_entropy(x, [0]), [[0, -inf, 0]], 0.693147),
    "long sum": (gx.sum, np.full(10**6, 0.1, "f"), 100_000),
    "long sum of columns": (lambda x: x.sum(0), np.full((500_000, 2), 0.1, "f"), [50_000] * 2),
    "large mean": (nn.layer_norm, [30000.0, 30001, 30002], [-1.22474, 0, 1.22474]),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_value(run, name):
    function, inputs, expected = EXACT[name]
    found = run(function, *inputs)
    expected = np.array(expected, found.dtype)
    np.testing.assert_array_equal(found, expected, strict=True)
    assert (np.signbit(found) == np.signbit(expected))[found == 0].all()


@pytest.mark.parametrize("name", CLOSE)
def test_close_value(run, name):
    function, given, expected = CLOSE[name]
    np.testing.assert_allclose(run(function, given), expected, rtol=1e-5)


def test_updates_see_the_values_from_before_the_call(options):
    g = gx.Graph()
    x, a, b = g.state("x", [1.0, 2, 4, 8]), g.state("a", 5.0), g.state("b", 0.0)
    g.compile(updates={x: x + x[::-1], b: a, a: a + 1}, **options)()
    assert (x.get().tolist(), a.get(), b.get()) == ([9, 6, 6, 9], 6, 5)


def test_draws_are_neither_merged_nor_folded(options):
    g = gx.Graph(seed=0)
    program = g.compile([g.uniform(8), g.uniform(8)], **options)
    assert len({draw.tobytes() for _ in range(2) for draw in program()}) == 4


def test_backward_uses_the_mask_of_forward(run):
    def both(x):
        y = nn.dropout(x, 0.5, training=True)
        return y, gx.grad(y.sum(), x)[x]

    y, gradient = run(both, np.ones(100, "f"))
    assert set(y.tolist()) == {0, 2}
    np.testing.assert_array_equal(gradient, y)


def test_a_dim_that_is_one_at_first(options):
    g = gx.Graph()
    x = g.input("x", "n")
    program = g.compile([x.sum(), x.mean()], **options)
    assert [program([4]), program([1, 2, 6])] == [[4, 4], [9, 3]]


def test_the_max_of_nothing_is_an_error(options):
    g = gx.Graph()
    with refused(ValueError, "max: axis 0 .* is empty"):
        g.zeros(0).max()
    with refused(ValueError, "max: axis 0 .* is empty"):
        g.compile(g.input("x", "n").max(), **options)([])


def test_an_index_out_of_range(run):
    with refused(IndexError, "index: .* 3 is out of range for size 3"):
        run(lambda x, i: x[i], [1.0, 2, 3], 3)


def test_offsets_past_32_bits(options):
    """The system hands out zeroed pages as they are touched, so this costs next to no memory."""
    data = np.zeros((2**16 + 1, 2**15), "uint8")
    data[-1, -3:] = 1, 2, 3
    g = gx.Graph()
    x, i = g.input("x", ("n", 2**15), "uint8"), g.input("i", (), "int64")
    program = g.compile([x[-1, -3:], x[i, -2]], **options)
    assert [y.tolist() for y in program(x=data, i=2**16)] == [[1, 2, 3], 2]


def test_a_deep_graph(options):
    g = gx.Graph()
    total = g.input("x", ())
    for _ in range(5_000):
        total = total + 1
    assert g.compile(total, **options)(0) == 5_000


def test_where_does_not_hide_a_nan_from_the_gradient(run):
    found = run(grad(lambda x: gx.where(x > 0, gx.sqrt(x), 0)), [-1.0, 0, 4])
    np.testing.assert_array_equal(found, [nan, nan, 0.25])


def test_a_scan_of_one_step_that_is_also_an_update(options):
    g = gx.Graph()
    v = g.state("v", [[3.0]])
    total = (2 * v).cumsum(1)
    program = g.compile(total - v, updates={v: total}, **options)
    assert [program().item(), program().item(), v.get().item()] == [3, 6, 12]


def test_a_variance_that_overflows_is_infinite_and_not_nan(backend):
    g, values = gx.Graph(), np.r_[-1.7e38, np.ones(24)].astype("float32")
    x = g.input("x", values.shape)
    variance, scaled = g.compile([x.var(), nn.layer_norm(x)], backend=backend)(values)
    assert variance == np.inf
    assert not scaled.any()
