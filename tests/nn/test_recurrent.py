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


def test_each_sequence_ends_at_its_own_length(backend):
    g, lengths = gx.Graph(seed=0), [3, 0, 1]
    layer, x = nn.LSTM(g, 3, 2, bidirectional=True), g.input("x", ("length", "n", 3))
    outputs, (last, _) = layer(x, lengths=g.input("lengths", ("n",), "int32"))
    slope = gx.grad(outputs.sum(), layer.weight_ih_l0)[layer.weight_ih_l0]
    data = np.where(np.arange(4)[:, None, None] < np.c_[lengths], sample((4, 3, 3)), np.nan)
    found = g.compile([outputs, last, slope], backend=backend)(x=data, lengths=lengths)
    for at, length in enumerate(lengths):
        own, (end, _) = layer(g.constant(data[:length, at], "float32"))
        assert_close(found[0][:, at], np.pad(own.eval(), ((0, 4 - length), (0, 0))))
        assert_close(found[1][:, at], end.eval())
    assert np.isfinite(found[2]).all()


def test_later_draws_have_the_numbers_that_checkpoints_of_version_1_know_them_by():
    g = gx.Graph(seed=0)
    results = nn.RNN(g, 3, 2, 2, dropout=0.5)(g.ones((7, 3)), training=True), g.uniform(())
    assert list(g.core.random.counters()) == [1, 8], results


def test_dropout_comes_between_layers_only():
    g = gx.Graph(seed=0)
    layer = nn.RNN(g, 3, 2, 2, dropout=1.0)
    a, b = (layer(g.constant(sample((2, 3), seed=seed)), training=True) for seed in (0, 1))
    np.testing.assert_array_equal(a[0].eval(), b[0].eval())
    assert (a[1].eval()[0] != b[1].eval()[0]).all()


def test_bad_arguments():
    g = gx.Graph()
    layer, x = nn.LSTM(g, 3, 2), g.ones((4, 5, 3))
    with refused(ValueError, r"LSTM: lengths must have the shape \[5\]"):
        layer(x, lengths=[1, 2])
    with pytest.raises(IndexError, match="LSTM: each of lengths must be from 0 to the length"):
        layer(x, lengths=[1, 2, 3, 4, 5])[0].eval()
    with refused(ValueError, r"LSTM: needs \[length, batch, 3\]"):
        layer(g.ones((4, 5, 2)))
    with refused(ValueError, r"LSTM: .* the first state must have the shape \[1, 5, 2\]"):
        layer(x, (g.ones((5, 2)), g.ones((5, 2))))
    with refused(TypeError, r"LSTM: the first state is a pair \(h, c\)"):
        layer(x, g.ones((1, 5, 2)))
