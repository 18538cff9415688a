import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import assert_close, compute, refused, sample


def statistics(layer):
    return [variable.get() for _, variable in layer.named_variables()[2:]]


def moved(*batches):
    mean, var = 0, 1
    for x in batches:
        mean, var = 0.9 * mean + 0.1 * x.mean(0), 0.9 * var + 0.1 * x.var(0, ddof=1)
    return mean, var, len(batches)


def test_training_moves_the_statistics_and_evaluation_uses_them(backend):
    g = gx.Graph()
    layer, x = nn.BatchNorm1d(g, 3), g.input("x", ("n", 3))
    train, evaluate = (g.compile(layer(x, training=t), backend=backend) for t in (True, False))
    assert (len(train.updates), len(evaluate.updates)) == (3, 0)
    a, b = sample((5, 3)) + 4, sample((2, 3))
    assert_close(train(a), (a - a.mean(0)) / np.sqrt(a.var(0) + 1e-5))
    train(b)
    with refused(ValueError, "batch_norm: .* need more than one value for each channel"):
        train(a[:1])
    mean, var, _ = expected = moved(a, b)
    assert_close(evaluate(a[:1]), (a[:1] - mean) / np.sqrt(var + 1e-5))
    for found, wanted in zip(statistics(layer), expected, strict=True):
        assert_close(found, wanted)


def test_each_use_in_a_program_of_gradients_alone_counts_in_turn():
    g, batches = gx.Graph(), [sample((4, 3), seed=seed) for seed in range(3)]
    layer = nn.BatchNorm1d(g, 3)
    loss = sum(layer(g.constant(x), training=True).sum() for x in batches)
    g.compile(gx.grad(loss, layer.weight)[layer.weight], backend="numpy")()
    for found, wanted in zip(statistics(layer), moved(*batches), strict=True):
        assert_close(found, wanted)


def test_narrow_floats_are_normalised_in_float32(backend):
    def norms(x):
        layers = (
            nn.RMSNorm(x.graph, 2, dtype="float16"),
            nn.GroupNorm(x.graph, 1, 2, dtype="float16"),
        )
        return [layer(x) for layer in layers]

    root_mean_square, group = compute(backend, norms, np.array([[3000, 4000]], "float16"))
    assert root_mean_square.dtype == group.dtype == "float16"
    assert_close(root_mean_square, [[0.6 * 2**0.5, 0.8 * 2**0.5]])
    assert_close(group, [[-1, 1]])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda g: nn.LayerNorm(g, (3, 5), 0.1, False), r"LayerNorm: needs \[3, 5\] as its last"),
        (
            lambda g: nn.RMSNorm(g, 3),
            r"RMSNorm: needs \[3\] as its last axes, but got f32\[2, 3, 4",
        ),
        (lambda g: nn.GroupNorm(g, 2, 4), r"GroupNorm: needs \[4\] as its channels"),
        (lambda g: nn.GroupNorm(g, 2, 3), "GroupNorm: 3 channels do not divide into 2 groups"),
        (lambda g: nn.BatchNorm2d(g, 3), r"BatchNorm2d: needs \[batch, channels, height, width\]"),
    ],
)
def test_shapes_that_do_not_fit(make, message):
    g = gx.Graph()
    with refused(ValueError, message):
        make(g)(g.ones((2, 3, 4)), training=True)


def test_batch_norm_needs_a_mode_and_variables():
    g = gx.Graph()
    x = g.ones((2, 3))
    with refused(TypeError, "BatchNorm1d: training must be True or False"):
        nn.BatchNorm1d(g, 3)(x)
    with refused(TypeError, "batch_norm: training updates the running statistics"):
        nn.batch_norm(x, g.zeros(3), g.ones(3), training=True)


def test_batch_norm_with_no_running_statistics_needs_no_mode():
    g = gx.Graph()
    layer = nn.BatchNorm1d(g, 1, eps=0, track_running_stats=False)
    assert layer(g.constant([[1.0], [5.0]])).eval().tolist() == [[-1], [1]]
