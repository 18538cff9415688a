import numpy as np

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import agree, differentiates, refused

CASES = [
    (nn.linear, lambda x, w, b: x @ w.T + b),
    (lambda x, w, b: nn.linear(x.sum((0, 1)), w), lambda x, w, b: w @ x.sum((0, 1))),
]


def test_values(backend):
    agree(backend, CASES, ("n", 2, "m"), (5, "m"), (5,))


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 2, "m"), (2, "m"), (2,))


def test_a_layer_starts_as_pytorchs_does():
    first, again = (nn.Linear(gx.Graph(seed=1), 100, 50, dtype="float64") for _ in range(2))
    weight = first.weight.get()
    assert (weight.shape, weight.dtype, first.bias.shape) == ((50, 100), "float64", (50,))
    assert -0.1 <= weight.min() < -0.099 < 0.099 < weight.max() <= 0.1
    np.testing.assert_array_equal(weight, again.weight.get())
    assert nn.Linear(gx.Graph(), 2, 2, bias=False).bias is None


def test_bad_arguments():
    g = gx.Graph()
    with refused(ValueError, r"linear: cannot apply the weight f32\[2, 3\] to f32\[n, 4\]"):
        nn.Linear(g, 3, 2)(g.input("x", ("n", 4)))
    with refused(ValueError, r"linear: cannot broadcast f32\[3\] to \[2\]"):
        nn.linear(g.ones(3), np.ones((2, 3), "f"), g.ones(3))
    with refused(ValueError, "Linear: out_features must be at least 0"):
        nn.Linear(g, 3, -1)
    with refused(TypeError, "Linear: .* takes its graph first"):
        nn.Linear(None, 3, 2)
    with refused(TypeError, "Linear: .* must be floats, not int32"):
        nn.Linear(g, 3, 2, dtype="int32")
