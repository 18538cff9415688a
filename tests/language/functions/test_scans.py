import numpy as np
import pytest

import graphcore as gx
from tests.language.functions.oracle import agree, compute, differentiates, refused

CASES = [
    lambda xp, x: x.cumsum(),
    lambda xp, x: x.cumsum(0),
    lambda xp, x: x.cumprod(-1),
    lambda xp, x: xp.diff(x),
    lambda xp, x: xp.diff(x, 2, 0),
    (lambda x: gx.cummax(x, 1), lambda x: np.maximum.accumulate(x, 1)),
    (lambda x: gx.cummin(x, 0), lambda x: np.minimum.accumulate(x, 0)),
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "bool", "uint8", "int32"])
def test_values(backend, dtype):
    agree(backend, CASES, ("n", "m"), dtype=dtype)


def test_gradients(backend):
    differentiates(backend, CASES, ("n", "m"))


def test_the_gradient_of_cumprod_passes_zeros(backend):
    differentiates(
        backend,
        [lambda xp, x: x.cumprod()],
        ("n",),
        prepare=lambda x: [np.array([2.0, 0, 3, 0, 5])],
    )


def test_cummax_keeps_a_nan(backend):
    np.testing.assert_array_equal(compute(backend, gx.cummax, [1, np.nan, 7]), [1, np.nan, np.nan])


def test_a_wrong_axis():
    with refused(IndexError, r"cumsum: axis 1 is out of range for f32\[3\]"):
        gx.Graph().ones(3).cumsum(1)
