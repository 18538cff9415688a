import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import FLOATS, agree, differentiates, refused


def standard(x, axis=-1, eps=1e-5):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + eps)


CASES = [
    (lambda x, w: nn.layer_norm(x), lambda x, w: standard(x)),
    (
        lambda x, w: nn.layer_norm(x, w[0], w[1], 0.1),
        lambda x, w: standard(x, eps=0.1) * w[0] + w[1],
    ),
    (lambda x, w: nn.layer_norm(x, bias=w), lambda x, w: standard(x, (1, 2)) + w),
]


@pytest.mark.parametrize("dtype", FLOATS)
def test_values(backend, dtype):
    agree(backend, CASES, ("n", 2, "m"), (2, "m"), dtype=dtype)


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 2, "m"), (2, "m"))


def test_bad_arguments():
    g = gx.Graph()
    x = g.ones((2, 3))
    with refused(ValueError, r"layer_norm: .* the last axes of f32\[2, 3\], not f32\[2\]"):
        nn.layer_norm(x, g.ones(2))
    with refused(ValueError, r"layer_norm: .* not f32\[\]"):
        nn.layer_norm(x, 3)
    with refused(ValueError, "layer_norm: .* too few axes"):
        nn.layer_norm(x.sum())
    with refused(ValueError, "layer_norm: eps must be finite and at least 0"):
        nn.layer_norm(x, eps=-1)


def test_a_large_mean_costs_no_precision(backend):
    x = (np.random.default_rng(0).normal(size=(4, 6, 500)) + 1e6).astype("float32")
    g = gx.Graph()
    t, batch = g.input("x", ("n", 6, 500)), nn.BatchNorm1d(g, 6, momentum=1)
    normed = {
        2: nn.layer_norm(t),
        (1, 2): nn.group_norm(t, 1),
        (0, 2): batch(t, training=True),
    }
    slope = gx.grad(t.var(), t)[t] * (x.size / 2)
    variance, spread, slope, normed = g.compile(
        [t.var(), t.std(-1, ddof=1), slope, normed], backend=backend
    )(x)
    exact = x.astype("float64")
    np.testing.assert_allclose(variance, exact.var(), rtol=1e-6)
    np.testing.assert_allclose(spread, exact.std(-1, ddof=1), rtol=1e-6)
    np.testing.assert_allclose(slope, exact - exact.mean(), atol=1e-5)
    np.testing.assert_allclose(batch.running_var.get(), exact.var((0, 2), ddof=1), rtol=1e-6)
    for axes, found in normed.items():
        mean, variance = exact.mean(axes, keepdims=True), exact.var(axes, keepdims=True)
        np.testing.assert_allclose(found, (exact - mean) / np.sqrt(variance + 1e-5), atol=1e-5)


def test_the_statistics_of_a_16_bit_batch_norm_reach_those_of_the_batches():
    g = gx.Graph()
    norm = nn.BatchNorm1d(g, 1, momentum=0.02, dtype="bfloat16")
    x = g.constant([[99], [101]], "bfloat16")
    step = g.compile(norm(x, training=True), backend="numpy")
    for _ in range(400):
        step()
    assert norm.running_mean.get() == pytest.approx(100, abs=0.1)
    assert norm(x, training=False).dtype == "bfloat16"
    narrow = [g.state(name, np.ones(1, "bfloat16")) for name in ("mean", "var")]
    with pytest.raises(gx.DTypeError, match="make 'mean' float32"):
        nn.batch_norm(x, *narrow, training=True)
