import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import agree, compute, differentiates, refused


@pytest.mark.parametrize("dtype", ["float32", "float16", "bool", "int8", "uint64"])
def test_sorts_stably(backend, dtype):
    cases = [
        lambda xp, x: xp.sort(x),
        lambda xp, x: xp.sort(x, None),
        (lambda x: x.argsort(0), lambda x: x.argsort(0, kind="stable")),
        (lambda x: gx.argsort(x, descending=True), lambda x: (-1.0 * x).argsort(kind="stable")),
    ]
    agree(backend, cases, ("n", "m"), dtype=dtype)


def test_top_k(backend):
    cases = [
        (lambda x: gx.top_k(x, 2).values, lambda x: np.sort(x)[:, :-3:-1]),
        (lambda x: gx.top_k(x, 2).indices, lambda x: np.argsort(-x)[:, :2]),
        (lambda x: gx.top_k(x, 0).values, lambda x: x[:, :0]),
        (
            lambda x: gx.top_k(x, x.shape[0] // 2, axis=0, largest=False)[0],
            lambda x: np.sort(x, 0)[: len(x) // 2],
        ),
    ]
    agree(backend, cases, ("n", 7))


def test_nan_is_the_greatest(backend):
    found = compute(
        backend, lambda x: [x.argsort(), gx.top_k(x, 2)[1]], [np.nan, np.inf, 0.0, -0.0]
    )
    assert [x.tolist() for x in found] == [[2, 3, 1, 0], [0, 1]]


def test_gradients(backend):
    differentiates(
        backend, [lambda xp, x: xp.sort(x, 0), lambda xp, x: xp.top_k(x, 2)[0]], ("n", "m")
    )


def test_bad_arguments(backend):
    g = gx.Graph()
    x = g.input("x", "n")
    with refused(ValueError, r"top_k: cannot take 4 elements from axis 0 of f32\[3\]"):
        gx.top_k(g.ones(3), 4)
    with refused(ValueError, "top_k: k must be at least 0"):
        gx.top_k(x, -1)
    with refused(TypeError, "sort: descending must be True or False, not 'stable'"):
        gx.sort(x, 0, "stable")
    with refused(ValueError, "top_k: cannot take 2 .* n = 1"):
        g.compile(gx.top_k(x, 2), backend=backend)([1])
