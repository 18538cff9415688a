import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import agree, compute, differentiates, refused, sample


def reference(q, k, v, mask=None, causal=False, scale=None):
    if q.ndim == k.ndim > 2 and q.shape[-3] > k.shape[-3]:
        k, v = (x.repeat(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    weights = np.exp(q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale))
    if mask is not None:
        weights = weights * (mask if mask.dtype.kind == "b" else np.exp(mask))
    if causal:
        weights = np.tril(weights, k.shape[-2] - q.shape[-2])
    return np.nan_to_num(weights / weights.sum(-1, keepdims=True)) @ v


USES = [
    lambda f, q, k, v, bias: f(q, k, v),
    lambda f, q, k, v, bias: f(q, k, v, bias > 0, causal=True),
    lambda f, q, k, v, bias: f(q[:, :2], k, v, bias, scale=0.3),
    lambda f, q, k, v, bias: f(q, k[:, :1], v[:1, :1], q[..., :1] > 0),
    lambda f, q, k, v, bias: f(q[0, 0], k[0, 0], v[0, 0], causal=True),
    lambda f, q, k, v, bias: f(q[0, 0], k, v),
]
CASES = [
    (lambda *x, use=use: use(nn.attention, *x), lambda *x, use=use: use(reference, *x))
    for use in USES
]
SHAPES = (2, 4, "n", 3), (2, 2, "m", 3), (2, 2, "m", 2), ("n", "m")


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_values(backend, dtype):
    agree(backend, CASES, *SHAPES, dtype=dtype)


def test_gradients(backend):
    shapes = (1, 4, "n", 2), (1, 2, "m", 2), (1, 2, "m", 1), ("n", "m")
    differentiates(backend, CASES[1:3], *shapes, size={"n": 3, "m": 2})


def test_symbolic_heads_and_size(backend):
    g = gx.Graph()
    q, k = g.input("q", (2 * g.dim("h"), 3, "d")), g.input("k", ("h", 4, "d"))
    program = g.compile(nn.attention(q, k, k), backend=backend)
    for heads, size in (1, 1), (3, 5):
        feed = {"q": sample((2 * heads, 3, size)), "k": sample((heads, 4, size))}
        np.testing.assert_allclose(program(feed), reference(*feed.values(), feed["k"]), atol=1e-5)


@pytest.mark.parametrize("mask", [[[False] * 3, [True] * 3], [[-np.inf] * 3, [0.0] * 3]])
def test_a_query_with_no_keys_adds_nothing_to_any_gradient(backend, mask):
    def results(q, k, v):
        masked, alone = nn.attention(q, k, v, mask), nn.attention(q[1:], k, v)
        return masked, *(list(gx.grad(y.sum(), [q, k, v]).values()) for y in (masked, alone))

    arrays = (sample((n, 4), seed=at) for at, n in enumerate([2, 3, 3]))
    masked, found, expected = compute(backend, results, *arrays)
    assert not masked[0].any()
    np.testing.assert_allclose(np.concatenate(found), np.concatenate(expected), atol=1e-6)


def test_bad_arguments():
    g = gx.Graph()
    x = g.ones((4, 5, 8))
    with refused(ValueError, "attention: .* queries and keys must have the same size"):
        nn.attention(x, x[..., :4], x)
    with refused(ValueError, "attention: .* each key needs one value"):
        nn.attention(x, x, x[:, :2])
    with refused(ValueError, "attention: .* the keys' heads divide the queries'"):
        nn.attention(x, x[:3], x[:3])
    with refused(ValueError, "attention: .* each needs a length and a size"):
        nn.attention(x[0, 0], x, x)
    with refused(ValueError, r"attention: cannot broadcast bool\[5, 4\] to \[4, 5, 5\]"):
        nn.attention(x, x, x, g.ones((5, 4), "bool"))
    with refused(TypeError, "attention: a mask holds bools, or floats to add, not int64"):
        nn.attention(x, x, x, g.ones((5, 5), "int64"))
