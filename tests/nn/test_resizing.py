import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import agree, compute, differentiates, refused

SIZES = [{"n": 2, "m": 19}, {"n": 1, "m": 1}, {"n": 0, "m": 4}]


def reference(x, size=None, scale_factor=None, mode="nearest", align_corners=False):
    for axis, length in enumerate(x.shape[2:], 2):
        count = size[axis - 2] if size else int(length * scale_factor)
        places, step = np.arange(count), length / count if size else 1 / scale_factor
        if "nearest" in mode:
            x = x.take(((places + 0.5 * (mode != "nearest")) * step).astype(int), axis)
        else:
            sources = (
                np.linspace(0, length - 1, count) if align_corners else (places + 0.5) * step - 0.5
            )
            weights = [np.interp(sources, np.arange(length), unit) for unit in np.eye(length)]
            x = (x.swapaxes(axis, -1) @ np.array(weights)).swapaxes(axis, -1)
    return x


CASES = [
    (lambda x, o=options: nn.interpolate(x, **o), lambda x, o=options: reference(x, **o))
    for options in [
        {"scale_factor": 2},
        {"scale_factor": 1.5},
        {"size": (8, 2), "mode": "nearest-exact"},
        {"size": (7, 2), "mode": "bilinear"},
        {"scale_factor": 2.5, "mode": "bilinear"},
        {"size": (1, 6), "mode": "bilinear", "align_corners": True},
    ]
]


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_values(backend, dtype):
    agree(backend, CASES, ("n", 2, "m", 3), sizes=SIZES, dtype=dtype)


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 1, "m", 3), size={"n": 1, "m": 3})


def test_to_the_size_of_another_tensor(backend):
    g = gx.Graph()
    resized = nn.interpolate(g.input("x", (1, 1, "n")), g.input("like", "m").shape, mode="linear")
    found = g.compile(resized, backend=backend)(x=[[[0, 4]]], like=np.zeros(4))
    assert found.tolist() == [[[0, 1, 3, 4]]]


def test_a_factor_that_leaves_the_size_as_it_is_changes_nothing(backend):
    cases = [
        (lambda x, m=m: nn.interpolate(x, None, 1.1, m), lambda x: x) for m in ("nearest", "linear")
    ]
    agree(backend, cases, (1, 2, "n"), sizes=[{"n": 7}])


def test_nearest_keeps_integers(backend):
    found = compute(backend, lambda x: nn.interpolate(x, 3), [[[2**60 + 1, 5]]])
    assert found.tolist() == [[[2**60 + 1, 2**60 + 1, 5]]]


def test_bad_arguments():
    x = gx.Graph().ones((1, 2, 3))
    with refused(ValueError, "interpolate: needs either a size or a scale_factor"):
        nn.interpolate(x, 2, 2)
    with refused(ValueError, "interpolate: the mode 'bilinear' needs .* 2 spatial axes"):
        nn.interpolate(x, 2, mode="bilinear")
    with refused(ValueError, "interpolate: the mode must be one of"):
        nn.interpolate(x, 2, mode="cubic")
    with refused(ValueError, "interpolate: align_corners applies to the linear modes"):
        nn.interpolate(x, 2, align_corners=True)
    with refused(ValueError, "interpolate: axis 2 .* would have no elements"):
        nn.interpolate(x, scale_factor=0.1)
