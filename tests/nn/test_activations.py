import math

import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import FLOATS, agree, compute, differentiates, refused


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


def tanh_gelu(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


CASES = [
    (nn.ReLU(), lambda x: np.maximum(x, 0)),
    (nn.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
    (nn.silu, lambda x: x / (1 + np.exp(-x))),
    (nn.gelu, lambda x: x / 2 * (1 + np.vectorize(math.erf, [float])(x / math.sqrt(2)))),
    (lambda x: nn.gelu(x, "tanh"), tanh_gelu),
    (lambda x: nn.elu(x, 0.7), lambda x: np.where(x > 0, x, 0.7 * np.expm1(x))),
    (nn.softmax, lambda x: softmax(x, -1)),
    (lambda x: nn.softmax(x, (1, 0)), lambda x: softmax(x, None)),
    (lambda x: nn.log_softmax(x, 0), lambda x: np.log(softmax(x, 0))),
]


@pytest.mark.parametrize("dtype", FLOATS)
def test_values(backend, dtype):
    agree(backend, CASES, ("n", "m"), dtype=dtype)


def test_gradients(backend):
    differentiates(backend, CASES, ("n", "m"))


def test_far_tails_have_finite_gradients(backend):
    def gradients(x):
        return [gx.grad(function(x).sum(), x)[x] for function, _ in CASES[2:6]]

    for found in compute(backend, gradients, [-3e38, -1e20, -200, 200, 1e20, 3e38]):
        np.testing.assert_allclose(found, [0, 0, 0, 1, 1, 1], atol=1e-30)


def test_bad_arguments():
    x = gx.Graph().ones(3)
    with refused(ValueError, 'gelu: approximate must be one of "none", "tanh", not True'):
        nn.gelu(x, True)
    with refused(TypeError, "elu: alpha must be a number"):
        nn.elu(x, x)
    with refused(IndexError, "softmax: axis 1 is out of range"):
        nn.softmax(x, 1)
    with refused(TypeError, "silu: needs a tensor"):
        nn.silu([1.0])


def test_the_piecewise_and_soft_ones(backend):
    cases = [
        (nn.relu6, lambda x: x.clip(0, 6)),
        (lambda x: nn.leaky_relu(x, 0.2), lambda x: np.maximum(x, 0.2 * x)),
        (nn.hardswish, lambda x: x * (x + 3).clip(0, 6) / 6),
        (lambda x: nn.softplus(x, 50), lambda x: np.logaddexp(50 * x, 0) / 50),
        (nn.mish, lambda x: x * np.tanh(np.logaddexp(x, 0))),
    ]
    agree(backend, cases, ("n", "m"), prepare=lambda x: [np.where(x > 1.5, np.nan, x * 5)])


def test_log_softmax_keeps_the_small_loss_of_a_near_certainty(backend):
    g = gx.Graph()
    program = g.compile(nn.log_softmax(g.input("x", (2, 2))), backend=backend)
    expected = [[-np.exp(-20), -20], [-np.log(2)] * 2]
    np.testing.assert_allclose(program([[0, -20], [3, 3]]), expected, rtol=1e-6)
