import numpy as np
import pytest

import graphcore as gx
from graphcore import nn
from tests.language.functions.oracle import assert_close, refused, sample


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def test_an_lstm_follows_its_equations(backend):
    g = gx.Graph(seed=0)
    layer, x = nn.LSTM(g, 3, 2), sample((3, 5, 3))
    outputs, (last, memory) = g.compile(layer(g.input("x", (3, "n", 3))), backend=backend)(x)
    w_in, w_hidden, *biases = (parameter.get() for parameter in layer.parameters())
    h = c = np.zeros((5, 2))
    for step, output in zip(x, outputs, strict=True):
        i, f, candidate, o = np.split(step @ w_in.T + h @ w_hidden.T + sum(biases), 4, 1)
        c = sigmoid(f) * c + sigmoid(i) * np.tanh(candidate)
        h = sigmoid(o) * np.tanh(c)
        assert_close(output, h)
    assert_close(last, h[None])
    assert_close(memory, c[None])


@pytest.mark.parametrize("kind", [nn.RNN, nn.GRU, nn.LSTM])
def test_the_last_state_continues_a_sequence(kind):
    g = gx.Graph(seed=0)
    layer, x = kind(g, 3, 2, 2, batch_first=True), g.constant(sample((2, 4, 3)))
    assert_close(layer(x[:, 3:], layer(x[:, :3])[1])[0].eval(), layer(x)[0].eval()[:, 3:])


def test_each_direction_ends_at_its_own_end():
    g = gx.Graph(seed=0)
    results = nn.GRU(g, 3, 2, bidirectional=True)(g.constant(sample((4, 3))))
    outputs, last = (result.eval() for result in results)
    assert_close(last, [outputs[-1, :2], outputs[0, 2:]])


def test_dropout_comes_between_layers_only():
    g = gx.Graph(seed=0)
    layer = nn.RNN(g, 3, 2, 2, dropout=1.0)
    a, b = (layer(g.constant(sample((2, 3), seed=seed)), training=True) for seed in (0, 1))
    np.testing.assert_array_equal(a[0].eval(), b[0].eval())
    assert (a[1].eval()[0] != b[1].eval()[0]).all()


def test_bad_arguments():
    g = gx.Graph()
    layer, x = nn.LSTM(g, 3, 2), g.ones((4, 5, 3))
    with refused(ValueError, "LSTM: .* must be a fixed number above 0, .* is n; see batch_first"):
        layer(g.input("x", ("n", 4, 3)))
    with refused(ValueError, r"LSTM: needs \[length, batch, 3\]"):
        layer(g.ones((4, 5, 2)))
    with refused(ValueError, r"LSTM: .* the first state must have the shape \[1, 5, 2\]"):
        layer(x, (g.ones((5, 2)), g.ones((5, 2))))
    with refused(TypeError, r"LSTM: the first state is a pair \(h, c\)"):
        layer(x, g.ones((1, 5, 2)))
