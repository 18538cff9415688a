import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import (
    agree,
    assert_close,
    compute,
    differentiates,
    refused,
    sample,
)


def losses(logits, labels):
    picked = np.take_along_axis(logits, labels[:, None], 1)[:, 0]
    return np.log(np.exp(logits).sum(1)) - picked


def with_labels(logits, labels):
    return logits, sample(labels.shape, "uint8")


CASES = [
    (lambda x, y: nn.cross_entropy(x, y, reduction="none"), losses),
    (lambda x, y: nn.cross_entropy(x, y, reduction="sum"), lambda x, y: losses(x, y).sum()),
    (nn.cross_entropy, lambda x, y: losses(x, y).mean()),
]


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_values(backend, dtype):
    agree(backend, CASES, ("n", 10, "m"), ("n", "m"), dtype=dtype, prepare=with_labels)


def test_gradients(backend):
    differentiates(backend, CASES, ("n", 10), ("n",), prepare=with_labels)


def test_bad_labels(backend):
    g = gx.Graph()
    logits = g.input("logits", ("n", 3))
    program = g.compile(nn.cross_entropy(logits, g.input("y", "n", "int64")), backend=backend)
    for label in 3, -1:
        with refused(IndexError, f"cross_entropy: in 'y', the label {label} is out of range"):
            program(logits=np.zeros((2, 3)), y=[0, label])
    with refused(TypeError, "cross_entropy: needs integer labels, or probabilities"):
        nn.cross_entropy(logits, logits[:, 0])
    with refused(ValueError, "cross_entropy: .* do not fit"):
        nn.cross_entropy(logits, [[0]])
    with refused(ValueError, "cross_entropy: the reduction must be one of"):
        nn.cross_entropy(logits, [0], reduction="average")


def with_gradient(backend, loss, x):
    def both(x):
        return (value := loss(x)), gx.grad(value, x)[x]

    return compute(backend, both, x)


def test_ignored_labels_count_for_nothing(backend):
    g = gx.Graph()
    x, y = g.input("x", ("n", 2)), g.input("y", "n", "int8")
    loss = nn.cross_entropy(x, y, ignore_index=-100, weight=[3, 1], label_smoothing=0.5)
    program = g.compile([loss, gx.grad(loss, x)[x]], backend=backend)
    value, gradient = program(x=[[0, 0], [0, -np.inf]], y=[0, -100])
    assert_close(value, np.log(2) * (0.5 * 3 + 0.5 * 2) / 3)
    assert gradient[1].tolist() == [0, 0]
    value, gradient = program(x=[[1, 2]], y=[-100])
    assert np.isnan(value)
    assert not gradient.any()
    with refused(IndexError, "cross_entropy: in 'y', the label -1 is out of range"):
        program(x=[[1, 2]], y=[-1])


def test_what_cannot_happen_costs_nothing():
    logits = [[0, -np.inf, 0]]
    value, gradient = with_gradient("numpy", lambda x: nn.cross_entropy(x, [[1.0, 0, 0]]), logits)
    assert_close(value, np.log(2))
    assert gradient.tolist() == [[-0.5, 0, 0.5]]
    value, gradient = with_gradient(
        "numpy", lambda x: nn.kl_div(x, [[1, 0, 0]], reduction="sum"), logits
    )
    assert (value, gradient.tolist()) == (0, [[-1, 0, 0]])
    assert compute("numpy", lambda x: nn.nll_loss(x, [2]), logits) == 0


def test_binary_cross_entropy_at_the_extremes(backend):
    def loss(x):
        return nn.binary_cross_entropy_with_logits(x, [1, 1, 0, 1, 0], reduction="sum")

    value, gradient = with_gradient(backend, loss, [0, -200, -200, np.inf, -np.inf])
    assert_close(value, 200 + np.log(2))
    assert_close(gradient, [-0.5, -1, 0, 0, 0])


def test_distances(backend):
    def huber(x, y):
        return np.where(abs(x - y) < 0.5, (x - y) ** 2 / 2, (abs(x - y) - 0.25) / 2)

    cases = [
        (nn.mse_loss, lambda x, y: ((x - y) ** 2).mean()),
        (lambda x, y: nn.l1_loss(x, y, reduction="sum"), lambda x, y: abs(x - y).sum()),
        (lambda x, y: nn.huber_loss(x, y, "none", delta=0.5), huber),
    ]
    agree(backend, cases, ("n", "m"), ("n", "m"), dtype="float16")


def test_a_target_does_not_broadcast():
    g = gx.Graph()
    with refused(ValueError, r"mse_loss: the target must be a scalar or have the shape of"):
        nn.mse_loss(g.input("x", ("n", 1)), g.input("y", "n"))
    with refused(ValueError, "cross_entropy: ignore_index needs integer labels"):
        nn.cross_entropy(g.ones((2, 3)), g.ones((2, 3)), ignore_index=0)
    with refused(ValueError, "nll_loss: needs a weight for each of 3 classes"):
        nn.nll_loss(g.ones((2, 3)), [0, 1], weight=[1, 2])
