import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.functions.oracle import FLOATS, agree, differentiates, refused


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
