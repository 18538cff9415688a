import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import graphcore as gx
from tests.language.functions.oracle import agree, differentiates, refused

CASES = [
    lambda xp, x: xp.flip(x),
    lambda xp, x: xp.flip(x, -1),
    lambda xp, x: xp.roll(x, 4),
    lambda xp, x: xp.roll(x, (-7, 1), (0, 1)),
    lambda xp, x: xp.roll(x, x.shape[0], 2),
    lambda xp, x: xp.tile(x, 2),
    lambda xp, x: xp.tile(x, (2, 1, x.shape[0], 1)),
    lambda xp, x: xp.tile(x, (0, 1)),
    lambda xp, x: xp.repeat(x, 2),
    lambda xp, x: x.repeat(x.shape[2], 0),
    lambda xp, x: x.repeat([2, 0, 1], axis=1),
    lambda xp, x: xp.diagonal(x),
    lambda xp, x: xp.diagonal(x, -2, 2, 0),
    lambda xp, x: xp.diagonal(x, x.shape[0] - 2, 1, -1),
    lambda xp, x: xp.tril(x),
    lambda xp, x: xp.triu(x, -1),
    lambda xp, x: xp.tril(x, x.shape[2] - x.shape[1]),
]
WINDOWS = [
    (lambda x, a=a: gx.sliding_window_view(x, *a), lambda x, a=a: sliding_window_view(x, *a))
    for a in [((2, 3),), (2, 0), ((2, 2), (-1, -1))]
]


@pytest.mark.parametrize("dtype", ["float32", "bool"])
def test_values(backend, dtype):
    agree(backend, CASES, ("n", 3, "m"), dtype=dtype)


def test_sliding_windows(backend):
    agree(backend, WINDOWS, ("n", "m"), sizes=[{"n": 2, "m": 3}, {"n": 5, "m": 19}])


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 3, "m"), size={"n": 2, "m": 2})
    differentiates(backend, WINDOWS, ("n", "m"))


def test_bad_arguments():
    g = gx.Graph()
    x = g.input("x", ("n", 3))
    with refused(IndexError, "flip: axis 2 is out of range"):
        gx.flip(x, 2)
    with refused(ValueError, "roll: needs one shift for each of the axes"):
        gx.roll(x, (1, 2, 3), (0, 1))
    with refused(ValueError, "tile: a number of copies must be at least 0"):
        gx.tile(x, -1)
    with refused(ValueError, r"repeat: f32\[n, 3\] does not fit \[n, 2\]"):
        x.repeat([1, 2], 1)
    with refused(TypeError, "repeat: a number of copies must be an integer or a dim, not <Tensor"):
        x.repeat(g.arange(3), 1)
    with refused(ValueError, "tril: needs a matrix"):
        gx.tril(x[0])
    with refused(ValueError, "sliding_window_view: needs a size for each of the axes"):
        gx.sliding_window_view(x, 2)
    with refused(ValueError, "sliding_window_view: a window of 2 does not fit axis 0 .* n = 1"):
        gx.sliding_window_view(x, 2, 0).eval(x=np.ones((1, 3)))
