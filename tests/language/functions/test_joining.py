import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import agree, differentiates, refused

CASES = [
    lambda xp, a, b: xp.concatenate([a, b, a]),
    lambda xp, a, b: xp.concatenate([a.T, b.T, a.T[:, :0]], -1),
    lambda xp, a, b: xp.concatenate([a, b[:, 0]], None),
    lambda xp, a, b: xp.concatenate([a]),
    lambda xp, a, b: xp.stack([a, a[::-1]], 1),
    lambda xp, a, b: xp.stack(xp.split(b, 3, axis=1)[::-1], -1),
    lambda xp, a, b: xp.concatenate(xp.split(a, [1, -1, 9])[::-1]),
    lambda xp, a, b: xp.split(xp.concatenate([a, b]), [a.shape[0]])[1],
]


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_values(backend, dtype):
    agree(backend, CASES, ("n", 6), ("m", 6), dtype=dtype)


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 6), ("m", 6))


def test_parts_promote_and_may_be_arrays():
    x = gx.Graph().arange(2)
    joined = gx.concatenate([x, [0.5], np.array([7], "int8")]).eval()
    np.testing.assert_array_equal(joined, np.array([0, 1, 0.5, 7], "float32"), strict=True)
    assert gx.stack([x[1], 5]).eval().tolist() == [1, 5]


def test_bad_arguments():
    g = gx.Graph()
    x = g.ones((2, 3))
    with refused(ValueError, r"concatenate: cannot join f32\[2, 3\], f32\[3, 2\]"):
        gx.concatenate([x, x.T])
    with refused(ValueError, r"concatenate: cannot join f32\[2, 3\], f32\[3\]"):
        gx.concatenate([x, x[0]], 1)
    with refused(ValueError, "stack: cannot join .* must be the same"):
        gx.stack([x, x[:1]])
    with refused(ValueError, "stack: needs at least one tensor"):
        gx.stack([])
    with refused(IndexError, "stack: axis 3 is out of range"):
        gx.stack([x], 3)
    with refused(ValueError, "split: axis 1 .* does not divide into 2 equal parts"):
        gx.split(x, 2, 1)
    with refused(ValueError, "split: the number of parts must be at least 1"):
        gx.split(x, 0)


def test_calls_that_break_a_join_or_a_split():
    g = gx.Graph()
    a, b = g.input("a", "n"), g.input("b", "m")
    with refused(ValueError, "stack: .* m = 1, n = 2"):
        gx.stack([a, b]).eval(a=[1, 2], b=[3])
    with refused(ValueError, "split: .* n = 3"):
        gx.split(a, 2)[0].eval(a=[1, 2, 3])
